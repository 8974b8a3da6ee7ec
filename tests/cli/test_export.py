import pytest

from lowlite.machines.cpus import X86_TRIPLE, named_target


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("Cortex_A76", "Did you mean cortex-a76?"),
        ("a53", "Did you mean cortex-a53?"),
        ("hasswell", "Did you mean haswell"),
        ("raspberry pi", "such as x86-64-v3 or cortex-a53"),
    ],
)
def test_an_unknown_cpu_gets_the_nearest_names(command, digits, typed, advice):
    outcome = command("export", digits, "--to", "object", "--cpu", typed, "-o", "out")
    assert outcome.refuses(f"{typed!r} for --cpu", advice)
    assert "znver" not in outcome.err


def test_so_does_an_unknown_lowlite_cpu():
    with pytest.raises(ValueError, match=r"for LOWLITE_CPU\. Did you mean skylake"):
        named_target(X86_TRIPLE, "skylak-")
