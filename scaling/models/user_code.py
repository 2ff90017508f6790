"""Finding and running a user's `FILE.py:NAME` or `MODULE:NAME`.

The code runs from a copy taken when the run was planned, so a later edit cannot change a queued run.
"""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from scaling.errors import InputError, shown, suggestion
from scaling.families.family import Family
from scaling.models.vetting import copy_folder, require_trusted_code
from scaling.study.code import Code
from scaling.study.trust import record_as_planned, vouching_for

# Every run's record holds a copy of the code.
MAX_CODE_BYTES = 2_000_000
_OUR_FOLDER = Path(__file__).parents[1]
# For each copy of a user's code: the modules that it has imported, and the folder that it was copied from.
_modules: dict[str, dict[str, ModuleType]] = {}
_origins: dict[str, Path] = {}


def is_code(spec: str) -> bool:
    return ":" in spec and not spec.startswith(("timm:", "hf:")) and spec.rpartition(":")[2].strip().isidentifier()


def _files_of(root: Path, module: str) -> list[Path]:
    """Return a module's file, after those of the packages that it is in, as far as they lie under `root`."""
    parts = module.split(".")
    stems = [root.joinpath(*parts[: end + 1]) for end in range(len(parts))]
    candidates = (path for stem in stems for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))
    return [path for path in candidates if path.is_file() and not path.is_relative_to(_OUR_FOLDER)]


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    """Yield the absolute dotted name of all that a file in `package` imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            # `level` counts the dots of a relative import: one is `package`, two its parent.
            base = list(package[: len(package) - node.level + 1]) if node.level else []
            if node.module:
                base.append(node.module)
            yield from (".".join([*base, alias.name]) for alias in node.names)


def _sources(root: Path, module: str) -> tuple[tuple[str, str], ...]:
    """Return the path and the text of a module, and of every file under `root` that it imports."""
    sources: dict[str, str] = {}
    queue = _files_of(root, module)
    size = 0
    # The queue grows while it is read: each file adds those that it imports.
    for path in queue:
        name = path.relative_to(root).as_posix()
        if name in sources:
            continue
        size += path.stat().st_size
        if size > MAX_CODE_BYTES:
            raise InputError(f"{path} takes the code past {MAX_CODE_BYTES // 10**6} MB. Install it as a package.")
        try:
            sources[name] = importlib.util.decode_source(path.read_bytes())
            tree = ast.parse(sources[name])
        except SyntaxError as error:
            line = f": `{error.text.strip()}`" if error.text else ""
            raise InputError(f"{path}, line {error.lineno}{line}: SyntaxError: {error.msg}. Correct it.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} cannot be read as Python ({error}). Save it as UTF-8.") from None
        for imported in _imports(tree, path.relative_to(root).parts[:-1]):
            queue += _files_of(root, imported)
    return tuple(sorted(sources.items()))


def _locate(where: str) -> tuple[Path | None, str]:
    """Return the folder that a user's module is imported from, or None for an installed one, and its dotted name."""
    if where.endswith(".py"):
        path = Path(where).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"there is no file {path}. A relative path starts at the working directory.")
        if "." in path.stem:
            raise InputError(f"Python cannot import a file with the name {path.name}. Take out its first dot.")
        root = path.parent
        # Only relative imports need the packages around it.
        while (root / "__init__.py").is_file() and b"from ." in path.read_bytes():
            root = root.parent
        return root, ".".join(path.relative_to(root).with_suffix("").parts)
    if where == "__main__":
        raise InputError("workers cannot import a script or a notebook. Move the code to a file, as in net.py:build.")
    top_name = where.partition(".")[0]
    module_spec = top_name.isidentifier() and (
        PathFinder.find_spec(top_name, [str(Path.cwd()), *sys.path]) or importlib.util.find_spec(top_name)
    )
    if not module_spec:
        raise InputError(f"there is no module {shown(where)}. Install it, or give its file, as in net.py:build.")
    # A package's folder, or a plain module's file.
    package_folders = module_spec.submodule_search_locations or ()
    home = Path(next(iter(package_folders), module_spec.origin or "")).resolve()
    libraries = (Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib", "stdlib"))
    is_installed = "site-packages" in home.parts or home == _OUR_FOLDER or any(map(home.is_relative_to, libraries))
    return (None if is_installed else home.parent), where


def find_code(spec: str) -> Code:
    """Take a copy of the code that a spec names, and record it as planned here. The spec must be the user's own."""
    where, _, name = (part.strip() for part in spec.rpartition(":"))
    root, module = _locate(where)
    if root is None:
        # An installed module is not copied. A hash of its file stands for its version.
        code = Code(module=module, name=name)
        with vouching_for([code.digest]), running(code) as definition:
            # A `Family` has its factory in `network`.
            factory = inspect.unwrap(getattr(definition, "network", definition))
            source = Path(inspect.getsourcefile(factory) or "").read_bytes()
        code = Code(module=module, name=name, version=hashlib.sha256(source).hexdigest()[:12])
    else:
        code = Code(module=module, name=name, files=_sources(root, module))
        _origins[code.id] = root
    record_as_planned(code.digest)
    return code


@contextmanager
def blaming_user_code(*codes: Code | None) -> Iterator[None]:
    """Turn an error in the block into an InputError that shows the line of the user's code that led to it."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:400].rstrip('.')}"
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            file = Path(frame.filename)
            for code in codes:
                if not code or not file.is_relative_to(copy_folder(code)):
                    continue
                path = _origins.get(code.id, Path()) / file.relative_to(copy_folder(code))
                message = f"{path}, line {frame.lineno}: `{frame.line}`: {cause}."
                if isinstance(error, FileNotFoundError | ImportError):
                    message += " It runs from a copy of its .py files, so give other files by their whole paths."
                raise InputError(message) from None
        raise InputError(f"{cause}.") from None


@contextmanager
def running(code: Code) -> Iterator[Any]:
    """Yield a user's function or class, with its modules importable in the block. Stored code runs only here."""
    require_trusted_code(code)
    folder = copy_folder(code)
    code_modules = _modules.setdefault(folder.name, {})
    top_names = {Path(path).parts[0].removesuffix(".py") for path, _ in code.files}

    def unload_modules() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in top_names}

    code.write(folder)
    # Two versions of a file may be in one sweep, and the user may have imported a third.
    shadowed = unload_modules()
    sys.modules.update(code_modules)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        with blaming_user_code(code):
            module = importlib.import_module(code.module)
            definition = getattr(module, code.name, None)
            if not (callable(definition) or isinstance(definition, Family)):
                names = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == code.module]
                way_out = suggestion(code.name, names[:40]) if names else "Define it there."
                raise InputError(f"{code.module} has no function or class {shown(code.name)}. {way_out}")
            yield definition
    finally:
        sys.path.remove(str(folder))
        code_modules.update(unload_modules())
        # The copy's modules stay in sys.modules unless they shadow others, because torch.compile looks them up there.
        sys.modules.update(code_modules | shadowed)
