"""colony mcp: the tools of the kernel and the workshop, for an MCP client."""

import os

import click


@click.command("mcp")
@click.option("--api", metavar="HOST:PORT", help="Forward each call to this running daemon.")
def command(api: str | None) -> None:
    """Serve the kernel's eight tools over MCP on stdio.

    With --api it serves the daemon's kernel, and the workshop's tools too: read the colony,
    rehearse a change and propose it. The bearer token is read from COLONY_TOKEN. Without --api it
    has a kernel of its own, in memory.
    """
    import httpx2
    import trio

    from colony.kernel import ColonyKernel
    from colony.surface.mcp_server import serve_daemon, serve_kernel

    if api is None:
        try:
            kernel = ColonyKernel()
        except ValueError as error:
            raise click.ClickException(str(error)) from error
        with kernel:
            trio.run(serve_kernel, kernel)
        return
    try:
        url = httpx2.URL(api if "://" in api else f"http://{api}")
    except httpx2.InvalidURL as error:
        raise click.BadParameter(f"expected HOST:PORT ({error})", param_hint="--api") from error
    token = os.environ.get("COLONY_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise click.ClickException("COLONY_TOKEN: a token is one line of printable ASCII")
    trio.run(serve_daemon, url, token)
