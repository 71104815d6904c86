"""Each fix is given for what it fits, and for nothing else."""

import pytest

from memtop.heap import native
from memtop.heap.native import RootKind
from memtop.runtimes.cpython import libraries as python_libraries
from memtop.runtimes.v8 import libraries as node_libraries
from tests.support.heap import Sketch, compare

ITEMS, BLOCK_BYTES = 100, 8192


def add_path(sketch, node, steps):
    """`steps` are like `name:Class`. `:Class` is an element, and `*Class` an allocator's block."""
    for step in steps.split():
        if step.startswith("*"):
            name = native.block_name(step[1:]) if step[1:] else native.BLOCK
            node = sketch.add(name, node, kind="native", size=BLOCK_BYTES, edge="hidden")
        else:
            label, _, name = step.partition(":")
            node = sketch.add(name, node, label or None, size=200)
    return node


def series(folder, language, build):
    files = []
    for number in range(3):
        sketch = Sketch()
        build(sketch, ITEMS * (number + 1))
        files.append(sketch.write(folder / f"{number}.heapsnapshot", language=language))
    return compare(files)


def piling_up(holder, item, root=None):
    def build(sketch, count):
        top = sketch.add(root, 0, root, edge="shortcut") if root else sketch.top
        node = add_path(sketch, top, holder)
        for _ in range(count):
            add_path(sketch, node, item)

    return build


# The way to the holder, each item, and words that the fix must have.
NODE = [
    ("rate:Subject observers:Array", ":SafeSubscriber partialObserver:Object", "unsubscribe()"),
    ("measureEntryBuffer:Array", ":PerformanceMeasure devtools:Object", "NODE_ENV=production"),
    ("markEntryBuffer:Array", ":PerformanceMark", "clearMarks()"),
    ("latency:Histogram hashMap:Object", ":Object labels:Object", "not the URL or an id"),
    ("failed:Array", ":Response body:ReadableStream buffer:ArrayBuffer", "body.cancel()"),
    ("byText:Map", ":Statement *", "with ? for the values"),
    ("tenants:Map", ":Database * *", "close()"),
    ("agents:Array", ":Agent context:SecureContext *", "one Agent"),
    ("jobs:Array", ":Sharp input:Buffer", "let go of the instance"),
]
PYTHON = [
    ("", ":str", "Py_DECREF", "(lost references)"),
    ("", ":method __self__:Upload", "atexit.unregister()", "atexit"),
    ("Gcf:type figs:OrderedDict", ":FigureManagerBase canvas:FigureCanvasAgg", "plt.close"),
    ("latency:Histogram _metrics:dict", ":Histogram _sum:MutexValue", "not the URL or an id"),
    ("losses:list", ":Tensor * *torch::autograd::generated::AddBackward0", ".item()"),
    ("titles:list", ":_Element _doc:_Document * *", "element.text"),
    ("links:list", ":Tag parent:BeautifulSoup", "decompose()"),
    ("previews:list", ":Table *arrow::SimpleTable *", "take()"),
    ("clients:list", ":tuple :SSLContext * *", "one context"),
    ("reports:dict", ":Connection * *", "close()"),
    ("cursors:list", ":Cursor statement:Statement *", "as parameters"),
    ("originals:dict", ":JpegImageFile _im:ImagingCore * *", "decoded pixels"),
]


def test_every_known_leak_has_a_case():
    for cases, table in ((NODE, node_libraries), (PYTHON, python_libraries)):
        known = [*table.CAUSES, *table.OWNERS]
        assert all(case[2] in leak.fix for case, leak in zip(cases, known, strict=True))


@pytest.mark.parametrize(
    ("language", "case"),
    [*(("javascript", case) for case in NODE), *(("python", case) for case in PYTHON)],
    ids=lambda value: value if isinstance(value, str) else value[2],
)
def test_a_known_leak_gets_its_own_fix(tmp_path, language, case):
    holder, item, words, *root = case
    (suspect,) = series(tmp_path, language, piling_up(holder, item, *root)).suspects
    assert words in suspect.pattern.fix and "{" not in suspect.pattern.fix
    assert suspect.share == pytest.approx(1)
    assert suspect.native_bytes == 2 * ITEMS * BLOCK_BYTES * item.count("*")


def test_tensors_without_a_graph_are_not_told_to_detach(tmp_path):
    build = piling_up("batches:list", ":Tensor *c10::TensorImpl *")
    (suspect,) = series(tmp_path, "python", build).suspects
    assert "detach" not in suspect.pattern.fix and "16.0 KiB that native" in suspect.pattern.fix


def test_one_object_that_keeps_a_growing_chain_of_blocks_is_the_holder(tmp_path):
    def build(sketch, count):
        add_path(sketch, sketch.top, "model:Linear weight:Parameter * *")
        add_path(sketch, sketch.top, "total:Tensor" + " *AddBackward0" * count)

    (suspect,) = series(tmp_path, "python", build).suspects
    assert (suspect.path.names[-1], suspect.what) == ("total", "Tensor")
    assert (suspect.pattern.name, suspect.count_growth) == ("autograd graph", (0, 0))


def test_a_librarys_container_that_nothing_fits_gets_no_advice(tmp_path):
    build = piling_up("seen:list", ":Entry :tuple", root="somelibrary")
    (suspect,) = series(tmp_path, "python", build).suspects
    assert suspect.pattern.fix.endswith("only ever grows. memtop knows no fix for this one.")


@pytest.mark.parametrize(
    ("item", "next_kind", "is_bounded"),
    [
        ("", "Uint16Array", True),
        ("", "Array", False),
        (" :Object rows:Array", "Uint16Array", False),
    ],
    ids=["max", "only a time limit", "one entry grows"],
)
def test_a_cache_with_a_limit_is_said_to_be_filling(tmp_path, item, next_kind, is_bounded):
    def build(sketch, count):
        cache = add_path(sketch, sketch.top, "pages:LRUCache")
        column = add_path(sketch, cache, f"next:{next_kind}")
        buffer = sketch.add("ArrayBuffer", column, "buffer", edge="internal")
        sketch.add("data", buffer, "backing_store", kind="native", size=2000, edge="internal")
        values = add_path(sketch, cache, f"valList:Array{item}")
        for _ in range(count):
            add_path(sketch, values, ":Page")

    (suspect,) = series(tmp_path, "javascript", build).suspects
    assert ("limit of 1,000 entries, about 195 KiB" in suspect.pattern.fix) is is_bounded


def test_a_vector_and_its_elements_are_one_leak_that_is_named_by_their_class(tmp_path):
    def build(sketch, count):
        roots = sketch.add(native.ROOTS, 0, kind="synthetic", size=0)
        name = native.root_name(RootKind.VARIABLE, "shop", "orders")
        orders = sketch.add(name, roots, kind="synthetic", size=0)
        vector = sketch.add(native.BLOCK, orders, kind="native", size=4000 * count, edge="hidden")
        for _ in range(count):
            add_path(sketch, vector, "*shop::Order")

    (suspect,) = series(tmp_path, "native", build).suspects
    assert (suspect.what, suspect.path.names) == ("shop::Order", ("orders",))
    assert (suspect.share, suspect.also_held_by, suspect.path.own_from) == (1, (), 0)


@pytest.mark.parametrize(("sizes", "suspects"), [((1, 1, 1000), 0), ((1, 500, 1000), 1)])
def test_a_block_that_a_global_points_at_only_once_is_no_leak(tmp_path, sizes, suspects):
    def build(sketch, count):
        roots = sketch.add(native.ROOTS, 0, kind="synthetic", size=0)
        name = native.root_name(RootKind.LIBRARY, "libc.so.6", "")
        library = sketch.add(name, roots, kind="synthetic", size=0)
        size = 1024 * sizes[count // ITEMS - 1]
        sketch.add(native.BLOCK, library, kind="native", size=size, edge="hidden")

    assert len(series(tmp_path, "javascript", build).suspects) == suspects


def test_native_growth_has_three_kinds_and_a_variable_beats_a_global(tmp_path):
    def build(sketch, count):
        connections = add_path(sketch, sketch.top, "open:list")
        roots = sketch.add(native.ROOTS, 0, kind="synthetic", size=0)
        pages, cache, lost = (
            sketch.add(native.root_name(*name), roots, kind="synthetic", size=0)
            for name in (
                (RootKind.LIBRARY, "libdb.so", "all_pages"),
                (RootKind.LIBRARY, "libfont.so", "glyph_cache"),
                (RootKind.LOST,),
            )
        )
        add_path(sketch, cache, "*Glyph " * 2 * count)
        for _ in range(count):
            sketch.link(pages, add_path(sketch, connections, ":Handle * * * * *"), edge="hidden")
            add_path(sketch, lost, "*")

    result = series(tmp_path, "python", build)
    assert [
        (each.path.names[-1], each.what, each.pattern.name, round(each.share, 1))
        for each in result.suspects
    ] == [
        ("[150]", "Handle", "unbounded list", 0.6),
        ("glyph_cache in libfont.so", "Glyph", "library globals", 0.2),
        ("(lost blocks)", "malloc block", "lost blocks", 0.1),
    ]
    assert result.suspects[2].count_growth == (ITEMS, ITEMS) and result.unexplained_bytes == 0
