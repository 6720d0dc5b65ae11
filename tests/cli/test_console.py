import os
import subprocess
import sys
from pathlib import PurePosixPath

from bitstore.cli.console import say
from tests.cli.runner import run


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


def test_a_message_never_shows_the_token_of_a_url(capsys):
    say(f"The folder {PurePosixPath('https://me:hunter2@host/out?token=hunter2')} does not exist.")
    assert capsys.readouterr().err == "The folder https://host/out does not exist.\n"
    assert "(https://127.0.0.1/a)" in run("info . https://127.0.0.1/a?token=hunter2", code=2).err
