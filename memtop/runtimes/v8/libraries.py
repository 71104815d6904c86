"""The leaks that Node's libraries are known for, and the fix for each."""

from memtop.heap.leaks.advice import KnownLeak

PERFORMANCE_ENTRIES = KnownLeak(
    "performance entries",
    "Node keeps every performance.mark() and measure() until it is cleared. Call "
    "performance.clearMarks() and clearMeasures() once they have been read.",
    under="(mark|measure)EntryBuffer",
    call=r"\bperformance\.(mark|measure)\(",
)

# Each of these is the cause, whatever else its objects hold.
CAUSES = (
    KnownLeak(
        "RxJS subscriptions",
        "Each subscribe() to a long-lived Subject stays until it is unsubscribed, and keeps all "
        "that its callback closes over. Call unsubscribe() when the owner is done, or end the "
        "subscription with take(1) or takeUntil().",
        under="observers",
        field="_parentage|_finalizers|_teardowns|_subscriptions|_parentOrParents|partialObserver",
        call=r"\.subscribe\(",
    ),
    KnownLeak(
        "React's development build",
        "React's development build calls performance.measure() on every render, and Node keeps "
        "each entry. Run with NODE_ENV=production, or call performance.clearMeasures() now and "
        "then.",
        under="measureEntryBuffer",
        field="devtools",
    ),
    PERFORMANCE_ENTRIES,
    KnownLeak(
        "metric labels without bound",
        "A metric keeps one series for every combination of label values, for ever. Label it "
        "only with values from a small set: the route's pattern, not the URL or an id.",
        inside="Counter|Gauge|Histogram|Summary|AttributeHashMap",
        under="hashMap|store|_valueMap|_keyMap",
    ),
    KnownLeak(
        "unread streams",
        "These fetch() responses are kept with their bodies unread ({each} each). Read each body "
        "or call `await response.body.cancel()`, and keep only what you need of it, such as the "
        "status.",
        holds="_?Response",
        within=2,
        field="buffer",
    ),
)

# Small objects that own much native memory. Something else may be why they are kept.
OWNERS = (
    KnownLeak(
        "prepared statements",
        "Each prepared statement keeps its compiled program ({each}). Prepare one for each query, "
        "with ? for the values, and reuse it: SQL with the values in its text never repeats.",
        holds="Statement(Sync)?",
        within=3,
        call=r"\.prepare\(",
    ),
    KnownLeak(
        "open databases",
        "Each open database keeps its page cache ({each}). Call close() when it is done with and "
        "drop it, or share one connection.",
        holds="Database(Sync)?",
        within=3,
        is_native=True,
    ),
    KnownLeak(
        "SSL contexts",
        "Each secure context keeps its own certificates ({each}). Create one, or one Agent, at "
        "the start and share it.",
        holds="SecureContext",
        within=3,
        call=r"\bcreateSecureContext\(",
    ),
    KnownLeak(
        "image pipelines",
        "Each sharp() instance keeps its input ({each}). Keep the encoded result or the metadata "
        "instead, and let go of the instance.",
        holds="Sharp",
        within=2,
        call=r"\bsharp\(",
    ),
)
