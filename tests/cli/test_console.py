import os
import subprocess
import sys


def test_redirected_output_is_utf8_whatever_the_code_page():
    program = (
        "from bitstore.cli import console, main; import atexit; atexit.register(console.show, 'ł'); main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, "Łódź"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert result.stdout.decode().strip() == "ł" and "Łódź" in result.stderr.decode()
