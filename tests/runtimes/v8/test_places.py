"""A suspect has the lines and the names that the user wrote, however the code was compiled."""

import json
import shutil
import subprocess

import pytest

from memtop.process.source_files import SourceFiles
from memtop.runtimes.v8.script_text import ScriptText
from memtop.runtimes.v8.source_maps import SourceMaps
from tests.support.heap import FOLDER, compare
from tests.support.node import start_node
from tests.support.tools import node, run_memtop, tool

BUNDLED = FOLDER / "bundled"
# As ts-node and tsx do: compile in memory, with the map inline.
LOADER = """
const ts = require(process.argv[1]), fs = require("fs");
require.extensions[".ts"] = (module, fileName) => {
  const compilerOptions = { module: "commonjs", target: "es2022", inlineSourceMap: true };
  const source = fs.readFileSync(fileName, "utf8");
  module._compile(ts.transpileModule(source, { fileName, compilerOptions }).outputText, fileName);
};
"""
ROUNDS = 'for (const name of "abc") runRound(name + ".heapsnapshot");'
# A script's text is read after the heap, so it must have left the young generation, which moves.
ON_REQUEST = """gc(); gc(); console.log("ready");
process.stdin.on("data", () => console.log(runRound()));"""


def places(suspects):
    names = {each.path.names[1]: each for each in suspects if each.path.own_from == 1}
    return {
        name: (each.what, *(str(at).rpartition("/")[2] for at in (each.location, each.added_at)))
        for name, each in names.items()
    }


AS_WRITTEN = {
    "openTickets": ("SupportTicket", "tickets.ts:14", "tickets.ts:22"),
    "receiptsByOrder": ("Array", "tickets.ts:9", "tickets.ts:23"),
}


def suspects_in(folder, script, *flags):
    subprocess.run([node("22"), *flags, "-e", script + ROUNDS], cwd=folder, check=True)
    return compare(sorted(folder.glob("*.heapsnapshot"))).suspects


def test_a_minified_bundle_reads_as_it_was_written(tmp_path):
    suspects = suspects_in(tmp_path, f"require({json.dumps(str(BUNDLED / 'app.min.js'))});")
    assert places(suspects) == AS_WRITTEN
    assert {each.path.names[0] for each in suspects} == {"(scope of tickets.ts)"}
    assert "SupportTicket" in [name for each in suspects for name, _, _ in each.holds]


@pytest.mark.long
def test_nodes_own_type_stripping_keeps_the_lines(tmp_path):
    source = (BUNDLED / "src/tickets.ts").read_text().replace("readonly order", "order")
    (tmp_path / "tickets.ts").write_text(source)
    flags = ("--experimental-strip-types", "--no-warnings", "--input-type=module")
    assert places(suspects_in(tmp_path, "await import('./tickets.ts');", *flags)) == AS_WRITTEN


@pytest.mark.long
@pytest.mark.parametrize("loader", ["typescript", "node"])
def test_a_map_that_is_only_in_memory_is_read_from_there(children, tmp_path, loader):
    file = json.dumps(str(shutil.copy(BUNDLED / "src/tickets.ts", tmp_path)))
    arguments = ["--experimental-transform-types", "-e", f"require({file});{ON_REQUEST}"]
    if loader == "typescript":
        typescript = tool("devtools/node_modules/typescript")
        arguments = ["-e", f"{LOADER}require({file});{ON_REQUEST}", typescript]
    child = start_node(children, "--expose-gc", *arguments, version="official-24")
    for name in "abc":
        child.ask("")
        done = run_memtop("snapshot", "--pid", child.pid, "--agent=off", "-o", tmp_path / name)
        assert done.returncode == 0, done.stderr
    assert places(compare([tmp_path / name for name in "abc"]).suspects) == AS_WRITTEN


def test_a_line_of_compiled_code_is_never_given_as_a_line_of_its_source(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    path, code = str(BUNDLED / "src/tickets.ts"), (BUNDLED / "app.min.js").read_text()
    column = code.index("(r){l.push")

    def found():
        return SourceMaps(SourceFiles(), lambda _: code[:300]).script(path).position(0, column)

    assert found() is None
    content = json.loads((BUNDLED / "app.min.js.map").read_text()) | {"sources": [path]}
    (tmp_path / "tsx-0").mkdir()
    (tmp_path / "tsx-0/1-a").write_text(json.dumps({"code": code, "map": content}))
    edited = {"code": f"edited();{code}", "map": content | {"mappings": "AAAA"}}
    (tmp_path / "tsx-0/2-b").write_text(json.dumps(edited))
    assert found()[:2] == (path, 20)


@pytest.mark.parametrize(
    "code",
    [
        "function a(e){return e}var n=1,@e=[];function b(){^e.push(1)}",
        "var e=1;function a(@e){return function^(){e}}",
        "var e=1;(()=>{let @e=[];if(e){^}})();",
        "x='var e={';y=/[{(]e=/;z=`}`;/* let e */const @e=1;{let e=2}^;",
        "o.e=1;e=>e;e=2;let @e;^;",
        "var s='\U0001f600';class @e{constructor^(){}}",
    ],
)
def test_a_name_means_the_declaration_that_its_place_can_see(code):
    units = code.replace("\U0001f600", "12")
    declared, seen_from = units.replace("^", "").index("@"), units.replace("@", "").index("^")
    script = ScriptText(code.replace("@", "").replace("^", ""))
    assert script.declaration("e", seen_from) == declared


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("Array", "let o=[];o.push(1);async function f^(){let a=[1],@b=[];b.push(a)}"),
        ("Map", "async function f^(){const a=[],@b=new Map;a.push(1);b.set(1,a)}"),
        ("Object", "^const @all={};for(;;)all[await key()]=1"),
        ("Store", "async function f^(){const @s=new Store();await fill(s)}"),
        ("Array", "async function f^(){let captured=[],@b=[];captured.push(1);b.push(1)}"),
        ("Array", "async function f^(){let a=[],b=[];a.push(1);b.push(1)}"),
        ("Array", "async function f^(all){let a=[];all.push(a)}"),
    ],
)
def test_a_local_is_named_only_if_no_other_fits(kind, code):
    declared, function = code.replace("^", "").find("@"), code.index("^")
    script = ScriptText(code.replace("@", "").replace("^", ""))
    assert script.only_variable(kind, function, {"captured"}) == (declared if "@" in code else None)
