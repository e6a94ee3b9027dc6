"""The flags of `colony` without a command, as a value."""

from pathlib import Path

from attrs import frozen

from colony.runtime.core.options import Options


@frozen(kw_only=True)
class Flags:
    root: str | None
    api: str | None
    daemon: bool
    stdio: bool
    stdio_format: str
    nats: str | None
    nats_name: str | None
    nats_concurrency: int
    apply: str | None
    env: str | None
    pass_env: tuple[str, ...]
    templates: str | None
    rescan_templates: bool
    blobs: str | None
    token_file: str | None
    no_auth: bool
    allow_host: tuple[str, ...]
    allow_unsandboxed: bool
    log: str | None
    log_level: str
    log_filter: str | None
    log_stderr: str
    log_file: str
    otel: bool
    validate: bool
    validate_strict: bool
    sandbox_probe: bool
    env_report: bool
    vault: str | None
    vault_add: str | None
    vault_status: bool
    vault_revoke: str | None
    vault_key_source: str
    vault_key_file: str | None

    @property
    def stays(self) -> bool:
        """Whether it runs until a signal."""
        return self.daemon or self.api is not None or self.nats is not None

    @property
    def options(self) -> Options:
        return Options(
            Path(self.root or "."),
            env=as_path(self.env),
            templates=as_path(self.templates),
            blobs=as_path(self.blobs),
            rescan_templates=self.rescan_templates,
            pass_env=self.pass_env,
            allow_unsandboxed=self.allow_unsandboxed,
            bridged=self.stdio or self.nats is not None or (not self.stays and self.apply is None),
        )


def as_path(text: str | None) -> Path | None:
    return None if text is None else Path(text)
