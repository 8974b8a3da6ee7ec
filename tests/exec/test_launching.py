"""What passes between the caller and the program, and which processes are reached."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows has no such thing")
WHOSE = "import tflite_runtime.interpreter as it; print(it.Interpreter.__module__, flush=True)"


def test_arguments_streams_and_status_pass_through(execute):
    program = "import sys; print(sys.argv[1:], input(), file=sys.stderr); sys.exit(42)"
    words = ["--help", "--", "-h", "", "a b", "*", "~", "--version"]
    said = execute("--", sys.executable, "-c", program, *words, status=42, input="typed")
    assert said == f"{words} typed\n"


@posix_only
def test_signals_reach_the_program():
    program = "import os; print(os.getpid(), flush=True); input()"
    words = [sys.executable, "-m", "lowlite", "exec", sys.executable, "-c", program]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM


@posix_only
def test_the_program_does_not_inherit_what_python_ignores(execute):
    execute("sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)


def test_a_script_needs_no_python_before_it(execute, write):
    write("app.py", WHOSE)
    assert execute("app.py") == "lowlite.interpreter\n"


def test_what_cannot_be_run_is_an_error(command, execute, write):
    write("notes.txt")
    assert command("exec").refuses("Usage:")
    assert command("exec", "no-such-program").refuses("There is no command 'no-such-program'")
    assert execute("./notes.txt", status=2).startswith("error: Cannot run ./notes.txt")
    assert command("exec", "--help").out.startswith("Usage: lowlite exec [OPTIONS] COMMAND...")


def test_children_are_reached(execute, write, bare):
    write("child.py", WHOSE)
    write(
        "app.py",
        """
        import multiprocessing, subprocess, sys

        def work():
            import child

        if __name__ == "__main__":
            subprocess.run([sys.executable, "-m", "child"], check=True)
            for method in multiprocessing.get_all_start_methods():
                process = multiprocessing.get_context(method).Process(target=work)
                process.start()
                process.join()
        """,
    )
    children = 2 if os.name == "nt" else 4
    assert execute(bare, "app.py") == "lowlite.interpreter\n" * children


def test_a_process_that_wants_no_tflite_sees_no_change(execute, write, bare):
    write("mine/sitecustomize.py", "import colorsys")
    write("app.py", "import sys; print(sys.path, *sorted(sys.modules.items()), sep='\\n')")
    for path in "mine", "":
        environment = os.environ | {"PYTHONPATH": path}
        plain = subprocess.check_output([bare, "app.py"], env=environment, text=True)
        assert execute(bare, "app.py", path=path) == plain
        assert ("colorsys" in plain) == bool(path)


def test_a_python_with_lowlite_needs_no_pythonpath(execute, write, project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "own"], check=True)
    [packages] = Path("own").glob("[Ll]ib/**/site-packages")
    write(packages / "installed.pth", "\n".join([str(project / "src"), *sys.path]))
    write(packages / "lowlite.pth", (project / "src/lowlite.pth").read_text())
    python = "own/Scripts/python.exe" if os.name == "nt" else "own/bin/python"
    assert execute(python, "-I", "-c", WHOSE) == "lowlite.interpreter\n"
    outside = subprocess.run([python, "-I", "-c", WHOSE], capture_output=True, text=True)
    assert "No module named 'tflite_runtime'" in outside.stderr


def test_a_python_borrows_what_the_interpreter_needs_and_no_more(execute, bare):
    Path("lowlite").mkdir()  # as beside a clone
    seldom_needed = "import ml_dtypes, google.protobuf.unknown_fields"
    said = execute(bare, "-c", f"{WHOSE}; {seldom_needed}; import pytest", status=1)
    assert "No module named 'pytest'" in said


def test_a_python_that_cannot_borrow_lowlite_says_why(execute, write, bare):
    write("old/numpy-1.26.4.dist-info/METADATA", "Name: numpy\nVersion: 1.26.4\n")
    old = "import sys; sys.path.append('old')"
    assert "It has numpy 1.26.4" in execute(bare, "-c", f"{old}; {WHOSE}", status=1)
    other = "from importlib import machinery; machinery.EXTENSION_SUFFIXES[0] = '.other.so'"
    assert "another version of Python" in execute(bare, "-c", f"{other}; {WHOSE}", status=1)
