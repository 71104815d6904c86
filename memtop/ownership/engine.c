// The walk of a process's blocks and objects, as the steps that reading.py takes in turn.
// The process keeps running, and its memory may hold anything: no value from it is trusted.
#include "file_edges.h"
#include "following.h"

// Long work is done in slices of about this much, so that it can report progress and be cancelled.
enum { SLICE_ITEMS = 1 << 15, SLICE_BYTES = 32 << 20 };

// Mirrored in engine.py.
struct totals {
    u64 used_bytes, is_exhausted, swapped_bytes;
    u64 language_bytes, buffer_bytes, native_bytes;
    u64 nodes, edges, texts, text_bytes;
};

// Which blocks, among those that nothing has reached.
enum unreached { OLD, OLD_AND_DOUBTED, OLD_AND_OWN, OLD_AND_ADOPTED, NEW };

void heap_free_engine(struct engine *engine) {
    free_nodes(&engine->nodes);
    free_space(&engine->space);
    void *blocks[] = {engine->arenas.at,      engine->files.at,       engine->classes.at,
                      engine->classes_by_word.slots, engine->fields.counts, engine->deferred[MAY_BE_STALE].at,
                      engine->queue.at,       engine->deferred[EXACT].at, engine->deferred[INFERRED].at,
                      engine->parts.at,       engine->dangling.at,    engine->history.bytes.at, engine};
    for (u64 at = 0; at < sizeof blocks / sizeof *blocks; at++) free(blocks[at]);
}

struct engine *heap_new_engine(const struct image *image, u64 limit, u8 is_census) {
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) return NULL;
    engine->walk = (struct walk){!is_census,  walk_read,  walk_text,        walk_block_at, walk_describe,
                                 walk_locate, walk_refer, walk_refer_later, walk_take,     walk_scan};
    struct memory *memory = engine->nodes.memory = engine->space.memory = &engine->memory;
    struct nodes *nodes = &engine->nodes;
    memory->limit = limit;
    nodes->is_census = is_census;
    engine->space.lowest = ~0ull;
    engine->pages.space = &engine->space;
    engine->pages.remote.image = *image;
    engine->pages.remote.shares_pages = true;
    engine->current.node = NONE;
    engine->defers = true;
    forget_presence(&engine->pages);
    for (int source = 0; source < SOURCES; source++) engine->sources[source].engine = engine;
    if (APPEND(memory, nodes->text_ends, 0) && APPEND(memory, nodes->steps, (struct step){0}) &&
        APPEND(memory, nodes->groups, (struct group){0}) &&
        APPEND(memory, nodes->tallies, (struct tally){0}) &&
        add_node(nodes, (struct node){.type = NODE_SYNTHETIC}) == ROOT)
        return engine;
    heap_free_engine(engine);
    return NULL;
}

void heap_totals(const struct engine *engine, struct totals *totals) {
    const struct nodes *nodes = &engine->nodes;
    *totals = (struct totals){engine->memory.used,    engine->memory.is_exhausted,
                              engine->pages.swapped_bytes,
                              engine->language_bytes, engine->buffer_bytes, engine->native_bytes,
                              nodes->all.count,       nodes->edges.count + nodes->attachments.count,
                              nodes->text_ends.count, nodes->text_bytes.count};
}

u32 heap_text(struct engine *engine, const u8 *bytes, u64 length) {
    return add_text(&engine->nodes, bytes, length, true);
}

void heap_set_decoder(struct engine *engine, const struct decoder *decoder) {
    engine->decoder = *decoder;
}

void heap_set_naming(struct engine *engine, u32 block_name, class_fn *name_class,
                     const struct span *files, u64 count) {
    engine->block_name = block_name;
    engine->name_class = name_class;
    for (u64 at = 0; at < count; at++) (void)APPEND(&engine->memory, engine->files, files[at]);
}

// ---- Listing the blocks.

void heap_begin_listing(struct engine *engine) { forget_blocks(&engine->space); }

// The context of `heap_visit`.
struct source *heap_source(struct engine *engine, u32 number) {
    return &engine->sources[number % SOURCES];
}

// Implements `visit_fn`, for a size that leaves out the header.
void heap_visit(void *context, u64 address, u64 size, u64 resident, const u8 *head, u64 head_size) {
    (void)head, (void)head_size;
    struct source *source = context;
    add_block(&source->engine->space, address, size, resident, source - source->engine->sources);
}

void heap_describe_source(struct engine *engine, u32 number, u64 header_bytes, u8 shares_last_word,
                          measure_fn *measure, u64 context) {
    *heap_source(engine, number) =
        (struct source){engine, header_bytes, shares_last_word, measure, context};
}

// `cached` are the blocks that were visited, but are free.
void heap_end_listing(struct engine *engine, const struct span *arenas, u64 arena_count,
                      const u64 *cached, u64 cached_count) {
    struct space *space = &engine->space;
    engine->arenas.count = 0;
    for (const struct span *arena = arenas; arena < arenas + arena_count; arena++) {
        include_range(space, arena->start, arena->end);
        (void)APPEND(&engine->memory, engine->arenas, *arena);
    }
    for (u64 at = 0; at < cached_count; at++) {
        struct block block;
        if (!find_small(space, cached[at], &block) || block.start != cached[at] || block.size == 8)
            continue;
        unmark(space, FIRST, block.start);
        unmark(space, LAST, block.start + block.size - 8);
    }
    if (space->large.count) qsort(space->large.at, space->large.count, sizeof *arenas, by_start);
    forget_presence(&engine->pages);
}

// For blocks that the language counts by itself.
void heap_leave_out(struct engine *engine, const u64 *addresses, u64 count) {
    struct block block;
    for (u64 at = 0; at < count; at++)
        if (find_block(&engine->space, addresses[at], &block)) mark(&engine->space, SEEN, block.start);
}

// ---- Roots.

u32 heap_add_root(struct engine *engine, u32 name, u32 stage) {
    struct nodes *nodes = &engine->nodes;
    struct node root = {.name = name, .type = NODE_SYNTHETIC, .stage = stage};
    // A root has no step, so that field holds its group. A file's anchors are too many for that.
    if (nodes->is_census || stage) root.step = add_root_group(nodes, nodes->all.count);
    u32 node = add_node(nodes, root);
    return node == NONE ? ROOT : node;
}

// All that the root holds, once the walk has ended.
u64 heap_root_bytes(const struct engine *engine, u32 node) {
    return engine->nodes.tallies.at[engine->nodes.all.at[node].step].bytes_under_root;
}

void heap_locate_root(struct engine *engine, u32 node, u32 file, u32 line) {
    engine->nodes.all.at[node].file = file;
    engine->nodes.all.at[node].line = line;
}

void heap_attach(struct engine *engine, u32 from, u32 type, u32 name, u32 to) {
    attach(&engine->nodes, from, type, name, to);
}

// The root's edges so far are replaced by those that the following calls find.
void heap_enter_root(struct engine *engine, u32 node) {
    const struct node *root = &engine->nodes.all.at[node];
    engine->current = (struct current){.node = node, .group = root->step, .stage = root->stage,
                                       .is_root = true};
    begin_edges(engine);
}

// Returns a hash of the addresses that it has queued, or 0 for none.
static u64 scan_root(struct engine *engine, const struct span *range, const struct span *end) {
    u64 queued = engine->queue.count, hash = 0;
    if (range->value != engine->current.node) heap_enter_root(engine, range->value);
    for (; range < end; range++)
        if (range->end) scan_range(engine, range->start, range->end - range->start);
        else follow_word(engine, range->start, 0, 0);
    for (; queued < engine->queue.count; queued++) hash = mix(hash, entry_address(engine->queue.at[queued]));
    return hash;
}

// Each range's `value` is its root. One that ends at 0 stands for a pointer to its start.
// A global may be rebound before its block is read. So after the first listing, a small root's new
// and changed blocks are read at once, and then the root again, until it leads to the same ones.
void heap_scan_roots(struct engine *engine, const struct span *ranges, u64 count) {
    enum { MOST_TRIES = 8, LARGEST_RETRIED_BYTES = 256 << 10 };
    forget_presence(&engine->pages);
    for (const struct span *first = ranges, *end = ranges; first < ranges + count; first = end) {
        u64 bytes = 0;
        for (; end < ranges + count && end->value == first->value; end++) bytes += end->end - end->start;
        engine->rereads_from_root = engine->space.listings > 1 && first->value != engine->current.node &&
                                    bytes <= LARGEST_RETRIED_BYTES;
        u64 earlier = 0, hash;
        for (int tries = 1; (hash = scan_root(engine, first, end)) && hash != earlier; tries++, earlier = hash) {
            if (!engine->rereads_from_root || tries == MOST_TRIES) break;
            engine->current = (struct current){.node = NONE};
            forget_presence(&engine->pages);
            for (u64 left = engine->queue.count - engine->next; left && expand_next(engine); left--) {}
            forget_contents(&engine->pages);
        }
    }
    engine->rereads_from_root = false;
}

// Makes a root of each run of equal `holders`, and puts them in `roots`. Holder 0 is of an earlier
// stage than the others.
void heap_add_anchors(struct engine *engine, const u32 *holders, const u64 *pointers, u64 count,
                      u32 name, u32 *roots) {
    for (u64 at = 0, made = 0; at < count; at++) {
        if (!at || holders[at] != holders[at - 1]) {
            heap_enter_root(engine, roots[made] = heap_add_root(engine, name, holders[at] != 0));
            attach(&engine->nodes, ROOT, EDGE_ELEMENT, made, roots[made]);
            made++;
        }
        follow_word(engine, pointers[at], 0, 0);
    }
}

// Keeps every other path from reaching an object before its own round.
void heap_reserve(struct engine *engine, u64 address) {
    mark(&engine->space, SEEN, identity_of(engine, address));
}

void heap_start_at(struct engine *engine, u64 address, u32 tag, u32 name, u8 is_own) {
    struct nodes *nodes = &engine->nodes;
    struct step step = {nodes->is_census ? add_root_group(nodes, ROOT) : 0, ROOT, name,
                        EDGE_SHORTCUT, tag, 0, true, true};
    if (step.group) nodes->tallies.at[step.group].is_foreign = !is_own;
    if (address && address % 8 == 0 && !(address >> ADDRESS_BITS) &&
        mark(&engine->space, DEFERRED, identity_of(engine, address)))
        (void)APPEND(&engine->memory, engine->queue, address << ENTRY_SHIFT | number_step(nodes, step));
}

u32 heap_node_at(const struct engine *engine, u64 address) {
    return node_at(&engine->nodes, identity_of(engine, address));
}

// The first word from `start` on that points into a block which nothing has reached, or else `end`.
u64 heap_next_pointer(struct engine *engine, u64 start, u64 end) {
    struct block block;
    for (u64 at = (start + 7) & -8ull; at + 8 <= end;) {
        const u64 *page =
            is_untouched(&engine->pages, at) ? NULL : page_at(&engine->pages, at & -(u64)PAGE_BYTES, false);
        u64 next = least((at | (PAGE_BYTES - 1)) + 1, end & -8ull);
        for (; page && at < next; at += 8)
            if (find_block(&engine->space, page[at / 8 % PAGE_WORDS], &block) &&
                !is_marked(&engine->space, SEEN, block.start))
                return at;
        at = next;
    }
    return end;
}

// ---- Following.

static bool follow_slice(struct engine *engine, bool ends_with_level) {
    engine->current = (struct current){.node = NONE};
    forget_presence(&engine->pages);
    u64 last_byte = engine->pages.read_bytes + SLICE_BYTES;
    for (int done = 0; done < SLICE_ITEMS && engine->pages.read_bytes < last_byte; done++)
        if (!expand_next(engine) || (ends_with_level && engine->next == engine->level_end)) return false;
    return true;
}

// Both return whether there is more to do.
int heap_follow(struct engine *engine) { return follow_slice(engine, false); }
int heap_follow_level(struct engine *engine) { return follow_slice(engine, true); }

static bool remeasure(void *engine, u64 address, struct block *block) {
    return measure_block(engine, address, block);
}

// From here on, a word in `stage` that does not behave like a field waits for `heap_resume_stale`.
void heap_survey_fields(struct engine *engine, u32 stage) {
    engine->fields = (struct fields){.files = engine->files.at, .file_count = engine->files.count,
                                     .remeasure = remeasure, .context = engine, .stage = stage};
    survey_fields(&engine->fields, &engine->pages);
    engine->defers_stale = true;
}

// For a block that was put aside before the decoder knew all that it does now.
static bool is_still_accepted(struct engine *engine, u64 address) {
    struct block block;
    if (!engine->decoder.accept || !find_block(&engine->space, address, &block)) return true;
    struct item item = item_for(0, &block);
    return engine->decoder.accept(engine->decoder.context, &engine->walk, &item);
}

static bool resume(struct engine *engine, enum delay delay) {
    __auto_type list = &engine->deferred[delay];
    u64 count = list->count;
    for (u64 at = 0; at < count; at++) {
        u64 address = entry_address(list->at[at]), identity = identity_of(engine, address);
        if (is_wanted(engine, identity) && (delay != MAY_BE_STALE || is_still_accepted(engine, address)))
            enqueue(engine, identity, address, list->at[at] % AGAIN);
    }
    list->count = 0;
    return count;
}

// Queues the exact references that were put off, or else the inferred ones. Returns false, and puts
// off nothing more, once there are none.
int heap_resume_deferred(struct engine *engine) {
    return engine->defers = resume(engine, EXACT) || resume(engine, INFERRED);
}

// The same for the words that may be stale.
int heap_resume_stale(struct engine *engine) {
    bool has_any = resume(engine, MAY_BE_STALE);
    engine->defers_stale &= has_any && ++engine->stale_rounds < STALE_ROUNDS;
    return has_any;
}

// ---- Mending.

// Looks at the areas from `first` on. Returns where to go on, or 0 at the end.
u64 heap_find_changes(struct engine *engine, u64 first) {
    struct space *space = &engine->space;
    u64 at = first, last_byte = engine->pages.read_bytes + SLICE_BYTES;
    forget_presence(&engine->pages);
    for (; at < space->areas.count && engine->pages.read_bytes < last_byte; at++) {
        find_changes(&engine->pages, space->areas.at[at]);
        drop_plane(space, space->areas.at[at], REREAD);
    }
    return at < space->areas.count ? at : 0;
}

void heap_begin_mending(struct engine *engine) {
    for (u64 at = 0; at < engine->dangling.count; at++) {
        const struct dangling *dangling = &engine->dangling.at[at];
        struct block block;
        if (!find_block(&engine->space, dangling->target, &block) ||
            is_marked(&engine->space, SEEN, block.start))
            continue;
        area_at(&engine->space, dangling->place)->changed |= 1 << page_in_area(dangling->place);
    }
    engine->dangling.count = engine->reread_part = 0;
    engine->reread = (struct history_reader){0};
    engine->reread_end = engine->history.count;
    engine->is_mending = true;
}

static bool is_stale(struct engine *engine, u64 address, bool is_scanned_whole) {
    struct block block;
    if (!find_block(&engine->space, address, &block)) return has_changed(&engine->pages, address, 512);
    return has_changed(&engine->pages, block.start, block.size) ||
           (is_scanned_whole && block.size > AREA_BYTES && has_grown(&engine->pages, block.start, block.size));
}

// Reads again whatever has changed, nearest to the roots first. Returns whether there is more to do.
int heap_mend(struct engine *engine) {
    forget_presence(&engine->pages);
    u64 last_byte = engine->pages.read_bytes + SLICE_BYTES;
    for (u64 done = 0; done < 8 * SLICE_ITEMS && engine->pages.read_bytes < last_byte; done++) {
        if (expand_next(engine)) {
            done += 7;
            continue;
        }
        if (engine->reread.count == engine->reread_end || engine->memory.is_exhausted)
            return engine->is_mending = false;
        u64 position = engine->reread.count;
        struct visit visit = read_visit(&engine->history, &engine->reread);
        u64 address = visit.address;
        bool is_changed = is_stale(engine, address, !engine->nodes.steps.at[visit.step].is_exact);
        for (; engine->reread_part < engine->parts.count &&
               engine->parts.at[engine->reread_part].position <= position;
             engine->reread_part++)
            is_changed = is_changed || is_stale(engine, engine->parts.at[engine->reread_part].address, false);
        if (is_changed && !is_marked(&engine->space, REREAD, identity_of(engine, address)))
            enqueue(engine, identity_of(engine, address), address, visit.step);
    }
    return true;
}

// ---- What nothing has reached.

static u64 unreached_blocks(const struct space *space, const struct area *area, u64 index,
                            enum unreached which) {
    u64 bits = lasting_blocks(space, area, index);
    if (which == NEW) bits ^= plane_word(area, FIRST, index);
    if (which == OLD_AND_DOUBTED) bits &= plane_word(area, DOUBTED, index);
    return bits & ~plane_word(area, SEEN, index);
}

static void gather_block(struct engine *engine, const struct block *block, enum unreached which,
                         u32 leftover) {
    u32 index = least(engine->current.edge_count, INT32_MAX);
    if (which == NEW) {
        scan_range(engine, block->start, block->size);
    } else if (which == OLD_AND_ADOPTED) {
        struct item item = item_for(block->start, block);
        u64 address = engine->decoder.adopt(engine->decoder.context, &engine->walk, &item, leftover);
        engine->current.is_described = true;
        refer(engine, EDGE_ELEMENT, index, address, 0, false);
        engine->current.is_described = false;
    } else if (which == OLD_AND_DOUBTED) {
        if (is_still_accepted(engine, block->start)) follow_block(engine, block, block->start, index);
    } else if (which != OLD_AND_OWN || !block->source) {
        follow_block(engine, block, block->start, index);
    }
}

// Returns the blocks' bytes. With `gathers`, the current root takes them. It does not take NEW
// blocks, only the older ones that they refer to.
u64 heap_unreached(struct engine *engine, u32 which, u8 gathers, u32 leftover) {
    struct space *space = &engine->space;
    u64 bytes = 0;
    if (which == OLD_AND_ADOPTED && !engine->decoder.adopt) return 0;
    engine->follows_links = which == OLD_AND_DOUBTED;
    engine->wants_only_lasting = which == NEW;
    for (u64 at = 0; at < space->areas.count; at++) {
        const struct area *area = space->areas.at[at];
        for (u64 index = 0; area->planes[FIRST] && index < PLANE_WORDS; index++)
            for (u64 bits = unreached_blocks(space, area, index, which); bits; bits &= bits - 1) {
                struct block block;
                if (!find_block(space, area->start + 512 * index + 8 * __builtin_ctzll(bits), &block))
                    continue;
                bytes += block_bytes(engine, &block);
                if (gathers) gather_block(engine, &block, which, leftover);
            }
    }
    engine->wants_only_lasting = false;
    return bytes;
}

// ---- The result.

void heap_finish(struct engine *engine) {
    restore_first_edges(&engine->nodes);
    connect(&engine->nodes);
    if (!engine->nodes.is_census) return weaken_stale_edges(&engine->nodes);
    attach_orphans(&engine->nodes);
    add_stand_ins(&engine->nodes);
}

// The columns have the room that `heap_totals` gives, and are zeroed. Returns the number of edges.
u64 heap_export(const struct engine *engine, const struct graph *graph, u32 *files, u32 *lines) {
    const struct nodes *nodes = &engine->nodes;
    u32 *ends = graph->first_edge + 1, count = 0;
    for (u64 at = 0; at < nodes->attachments.count; at++) ends[nodes->attachments.at[at].from]++;
    for (u32 number = 0; number < nodes->all.count; number++) {
        const struct node *node = &nodes->all.at[number];
        graph->node_type[number] = node->type;
        graph->node_name[number] = node->name;
        graph->self_size[number] = node->size;
        files[number] = node->file, lines[number] = node->line;
        for (u32 at = 0; at < node->edge_count; at++, count++) {
            struct edge edge = nodes->edges.at[node->first_edge + at];
            graph->edge_type[count] = edge.type;
            graph->edge_name[count] = edge.name;
            graph->edge_to[count] = edge.target;
        }
        // The end moves on past the attachments as they are put in.
        u32 attached = ends[number];
        ends[number] = count;
        count += attached;
    }
    for (u64 at = 0; at < nodes->attachments.count; at++) {
        const struct attachment *attachment = &nodes->attachments.at[at];
        u32 edge = ends[attachment->from]++;
        graph->edge_type[edge] = attachment->type;
        graph->edge_name[edge] = attachment->name;
        graph->edge_to[edge] = attachment->to;
    }
    return count;
}

void heap_export_texts(const struct engine *engine, u8 *bytes, u64 *ends) {
    const struct nodes *nodes = &engine->nodes;
    if (nodes->text_bytes.count) memcpy(bytes, nodes->text_bytes.at, nodes->text_bytes.count);
    memcpy(ends, nodes->text_ends.at, nodes->text_ends.count * sizeof *ends);
}

// For each node of a census: the nodes and edges that it stands for beyond its own, and for a root
// all the bytes under it.
void heap_export_weights(const struct engine *engine, i64 *counts, u64 *edges, u64 *root_bytes) {
    const struct nodes *nodes = &engine->nodes;
    for (u64 node = 0; node < nodes->all.count; node++) {
        edges[node] = nodes->all.at[node].unlisted_edges;
        root_bytes[node] = nodes->all.at[node].identity ? 0 : heap_root_bytes(engine, node);
    }
    for (u64 group = 0; group < nodes->tallies.count; group++) {
        const struct tally *tally = &nodes->tallies.at[group];
        if (!tally->stand_in || tally->stand_in == NONE) continue;
        counts[tally->stand_in] = tally->dropped_count - 1;
        edges[tally->stand_in] = tally->dropped_edges;
    }
}
