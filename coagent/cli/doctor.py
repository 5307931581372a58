"""`coagent doctor`."""

from coagent import Workspace
from coagent.cli import arguments, settings
from coagent.cli.commands import existing, main
from coagent.cli.terminal import Output, table
from coagent_transports.address import is_path


@main.command()
@arguments.names("--monitor", "monitors", metavar="URL", help="A server's monitoring port, for its settings.")
@existing
async def doctor(ws: Workspace, monitors: tuple[str, ...]) -> Output:
    """Check version, replicas, syncing, limits and latency."""
    from coagent.cli import diagnoses
    from coagent.cli.diagnoses import Check

    overview = await ws.overview()
    checks = [Check("workspace", "ok", f"{ws.name!r}, format {overview.format}, entry {overview.position:,}")]
    if is_path(url := settings.url()):
        checks += diagnoses.of_file(url)
    elif url.startswith("memory://"):
        checks.append(Check("sync", "warning", "memory:// keeps nothing once this command ends"))
    else:
        checks += await diagnoses.of_nats(url, ws.name, settings.nats(), monitors)
    checks.append(await diagnoses.of_latency(ws))
    failed = [f"{check.name}: {check.detail}" for check in checks if check.status == "failed"]
    rows = [(check.name, check.status, check.detail) for check in checks]
    return Output(
        {"ok": not failed, "checks": checks},
        lambda: table(("check", "status", "finding"), rows),
        failure="; ".join(failed) or None,
    )
