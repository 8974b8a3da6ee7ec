"""Real Vela and TFLite Micro. Both can crash, so each model gets a process of its own.

As a script, this reads a pickled list of files and writes the results. It forks for each file,
which is far quicker than importing the tool again.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

# For each NPU: its multiply-adds a cycle, and a system and memory mode of Vela's own vela.ini.
SYSTEMS = {
    "ethos-u55": (128, "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65": (256, "Ethos_U65_High_End", "Dedicated_Sram"),
    "ethos-u85": (256, "Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
CPU_SECONDS = 2  # for each file, as Vela can also loop forever


def results(target, models):
    """For each model, Vela's output or b"ran" from TFLite Micro. It is empty after a failure."""
    files = pickle.dumps([model.to_bytes() for model in models])
    done = subprocess.run(
        [sys.executable, "-P", __file__, target],
        input=files,
        stdout=subprocess.PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        check=True,
    )
    return pickle.loads(done.stdout)


def _vela(target):
    from ethosu import regor

    macs, system, memory = SYSTEMS[target]
    configuration = (
        f"[architecture]\nmacs={macs}\ncores=1\n"
        f"[vela]\nsystem_config_name={system}\nmemory_mode_name={memory}\n"
    ) + (Path(regor.__file__).parent / "config_files/Arm/vela.ini").read_text()
    name, options = target.title().replace("-", ""), "[compiler]\noutput_format=TFLite\n"
    return lambda file: regor.compile(name, file, "TFLITE", configuration, options=options).model


def _micro():
    import numpy as np
    from tflite_micro import runtime

    def run(file):
        interpreter = runtime.Interpreter.from_bytes(file, arena_size=1 << 20)
        # Ones, so that nothing divides by zero.
        for index in range(runtime.convert_bytearray_to_object(file).subgraphs[0].inputs.size):
            details = interpreter.get_input_details(index)
            interpreter.set_input(np.ones(details["shape"], details["dtype"]), index)
        interpreter.invoke()
        return b"ran"

    return run


def _in_child(tool, file):
    import resource

    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            with open(writer, "wb") as pipe:
                pipe.write(tool(file))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    return result


if __name__ == "__main__":
    tool = _vela(sys.argv[1]) if sys.argv[1] in SYSTEMS else _micro()
    files = pickle.load(sys.stdin.buffer)
    pickle.dump([_in_child(tool, file) for file in files], sys.stdout.buffer)
