import pytest
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # shrinking a failure would take minutes of fits
)
settings.load_profile("seeded")


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a new file, and gives its path."""

    def write(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its status, output and error output."""
    from streamreg.cli import run

    def cli(*arguments):
        status = run(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return status, out, "".join(line for line in err.splitlines(True) if not line.startswith("compiling"))

    return cli


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster
