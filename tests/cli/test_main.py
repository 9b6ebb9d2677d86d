import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from asr.cli.main import main


def single_valued_flags(group=main, names=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from single_valued_flags(command, (*names, name))
        for flag in command.params:
            if isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                yield (*names, name), flag


def test_no_command_drops_the_first_of_two_values():
    for names, flag in single_valued_flags():
        first, second = flag.opts[0], flag.opts[-1].replace("-", "_").replace("_", "-", 2)
        result = CliRunner().invoke(main, [*names, first, "1", second, "2"])
        assert result.exit_code == 2
        assert f"{first} was given 2 times" in result.stderr, (names, second)


def test_a_switch_may_be_repeated_and_a_value_may_look_like_a_flag():
    words = ["transcribe", "absent", "--vad", "--no-vad", "--prompt", "--model", "--model", "tiny"]
    assert CliRunner().invoke(main, words).stderr == "Error: absent: No such file or directory\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("words", [["--help"], ["score", __file__, __file__]])
def test_a_full_disk_under_standard_output_is_named(words):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "asr", *words]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("the output cannot be written: No space left on device\n")
    assert "Traceback" not in result.stderr
