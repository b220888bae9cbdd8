"""results/notebook.ipynb, run by Jupyter's own client."""

import re

import nbclient
import nbformat
from conftest import ROOT

AS_IN_THE_README = 'for own in (verdict, rivals.droplevel("model")): print(own.to_csv(sep="|", header=False), end="")'


def test_it_rebuilds_the_readmes_tables_and_draws_a_plot(committed, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(committed / "notebook.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(AS_IN_THE_README))
    nbclient.execute(notebook, cwd=committed)
    assert any("image/png" in output.get("data", {}) for output in notebook.cells[-2].outputs)
    rebuilt = "".join(own.text for own in notebook.cells[-1].outputs).splitlines()
    readme = re.sub(r" ?\| ?", "|", (ROOT / "README.md").read_text())
    verdict = ["|".join(own) for own in re.findall(r"(?m)^\|`(.+)`\|[^|]+\|(.*)\|$", readme)]
    assert len(rebuilt) == 10 and sorted(rebuilt) == sorted(
        verdict + re.findall(r"\|((?:Prompt|Decoding)\|.*)\|", readme)
    )
