import subprocess
import sys

import bitstore
from tests.samples import mixed_table


def test_a_program_that_never_set_up_logging_sees_remarks():
    code = "from bitstore.runtime import tell; tell('100% of %s')"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == "100% of %s\n"
    )


def test_python_logs_how_a_table_was_read_once(tmp_path, caplog):
    table = mixed_table().assign(id=range(120))
    store = bitstore.build(table, tmp_path / "store", nodes=64)
    bitstore.widen(store, table, 128)
    table.assign(colour="mauve").to_csv(tmp_path / "new.csv", index=False)
    store.layer.transform(tmp_path / "new.csv")
    left_out, unseen = (record.message for record in caplog.records if record.name == "bitstore")
    assert "'id' is left out" in left_out and "'mauve'" in unseen


def test_a_store_is_built_and_widened_without_the_totals(tmp_path, caplog):
    (source := tmp_path / "table.csv").write_text("k,a,b\nx,1.5,2\ny,2.5,7\nx,1,1\nAll,5,10\n")
    store = bitstore.build(source, tmp_path / "store", nodes=64)
    assert "line 5" in caplog.text and bitstore.widen(store, source, 128).bits.shape == (3, 128)
