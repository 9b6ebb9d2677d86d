"""Jobs whose packages are an optional part of the installation."""

from importlib.util import find_spec

from asr.errors import AsrError

MODULES = {
    "microphone": ["sounddevice"],
    "plot": ["matplotlib"],
    "server": ["fastapi", "uvicorn", "python_multipart", "websockets"],
}


def require_extra(extra: str) -> None:
    if missing := [module for module in MODULES[extra] if find_spec(module) is None]:
        raise AsrError(
            f"this needs the {extra} extra ({', '.join(missing)} not found); "
            f'in asr\'s source folder, run: pip install ".[{extra}]"'
        )
