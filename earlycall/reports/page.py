"""A report as one HTML page that needs no other file."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from earlycall.errors import InputError
from earlycall.harnesses.marks import in_sentences
from earlycall.reports import charts, tables, wording
from earlycall.reports.contents import Report


def write_page(report: Report, file: Path) -> None:
    if file.exists() and file.suffix.lower() not in (".html", ".htm"):  # A slip here could overwrite the ledger.
        raise InputError(f"{file} exists and is not a page: give a name that ends in .html")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(render_page(report), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error


def render_page(report: Report) -> str:
    loader = PackageLoader("earlycall.reports", "templates")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.globals |= {"charts": charts, "tables": tables, "wording": wording, "in_sentences": in_sentences}
    # The page's policy lets only the script with this hash run.
    script = files("earlycall.reports").joinpath("templates", "lists.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    names = wording.distinct_names(report)
    return jinja.get_template("page.html").render(report=report, names=names, script=script, script_hash=digest)
