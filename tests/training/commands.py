from click.testing import CliRunner

from shoalrt.cli import shoalrt


def invoke(*arguments, status=0):
    """`shoalrt` in this process, which has imported PyTorch already."""
    result = CliRunner().invoke(shoalrt, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
