// Follows references breadth first: the language's exact ones, and those that a scan infers.
#pragma once
#include "allocators/listing.h"
#include "decoder.h"
#include "fields.h"
#include "history.h"
#include "nodes.h"
#include "pages.h"

enum { SOURCES = 16, LONGEST_PRE_HEADER = 64, LONGEST_UNLISTED_SCAN = 16 << 20 };
enum { MOST_DANGLING = 1 << 17, ITEMS_PER_CHECK = 32 };
enum { MOST_CLASSES = 50000, CLASSES_NAMED_AT_ONCE = 500, UNNAMED_OBJECTS = 7 };
// A queue entry is an address, this flag and a step.
enum { AGAIN = 1 << STEP_BITS, ENTRY_SHIFT = STEP_BITS + 1 - 3 };

// Why a reference is put off, in the order in which they are taken up again.
enum delay { EXACT, INFERRED, MAY_BE_STALE };

// An allocator, or as number 0 the language's own arenas.
struct source {
    struct engine *engine;
    u64 header_bytes;
    bool shares_last_word;
    measure_fn *measure;
    u64 measure_context;
};

// Storage that belongs to the visit at `position` in the history.
struct part {
    u64 address;
    u32 position;
} __attribute__((packed));

// A word that looked like a pointer but led to no block, and where it was.
struct dangling {
    u64 target, place;
};

// The node whose references are being followed.
struct current {
    struct item item;
    struct block block;
    u64 identity, position;
    u64 *total;
    u32 step, node, group, edge_count;
    u32 inferred_step; // 0 until it is needed
    struct structure structure; // of a native block whose words may be stale
    u8 stage;
    bool is_described, is_root, is_start;
};

// Returns the text that names a block which begins with this word, or 0.
typedef u32 class_fn(u64 word);

struct class {
    u32 name, waiting_count, waiting[UNNAMED_OBJECTS]; // the nodes that came before the name
    bool is_asked;
};

struct engine {
    struct walk walk; // first, so that a decoder's pointer is the engine's too
    struct decoder decoder;
    struct memory memory;
    u64 language_bytes, buffer_bytes, native_bytes;
    struct source sources[SOURCES];
    LIST(struct span) arenas; // `value` is the source
    LIST(struct span) files;
    class_fn *name_class;
    LIST(struct class) classes;
    struct numbering classes_by_word;
    u32 block_name;

    struct history history;
    LIST(u64) queue;
    u64 next, level_end;
    LIST(u64) deferred[MAY_BE_STALE + 1];
    LIST(struct part) parts;
    LIST(struct dangling) dangling;
    struct fields fields;
    u32 stale_rounds;
    bool defers, defers_stale, is_mending, rereads_from_root, follows_links, wants_only_lasting;
    struct history_reader reread;
    u64 reread_part, reread_end;

    struct current current;
    struct nodes nodes;
    struct space space;
    struct pages pages;
};

static inline u64 entry_address(u64 entry) { return entry >> (STEP_BITS + 1) << 3; }

// The block that an object at `address` is, if there is one.
static inline bool block_of_object(const struct engine *engine, u64 address, struct block *block) {
    return find_block(&engine->space, address, block) && address - block->start < LONGEST_PRE_HEADER;
}

static inline u64 identity_of(const struct engine *engine, u64 address) {
    struct block block;
    return block_of_object(engine, address, &block) ? block.start : address;
}

static inline u64 block_bytes(const struct engine *engine, const struct block *block) {
    if (block->size >= LARGE_BYTES) return block->resident;
    return block->size + engine->sources[block->source].header_bytes;
}

// A block that has been allocated since the listing.
static bool measure_block(struct engine *engine, u64 address, struct block *block) {
    const struct span *arena = span_at(engine->arenas.at, engine->arenas.count, address);
    const struct source *source = arena ? &engine->sources[arena->value] : NULL;
    if (!source || !source->measure) return false;
    u64 size = source->measure(source->measure_context, read_bytes, &engine->pages, address);
    if (!size || size > arena->end - address) return false;
    *block = (struct block){address, size & -8ull, 0, arena->value};
    if (size >= LARGE_BYTES)
        block->resident = resident_bytes(&engine->pages.remote, address, address + size);
    return true;
}

// A listed block may have been freed since, and its memory divided in another way. If a block now
// begins at `address`, within it, that one takes its place.
static void update_block(struct engine *engine, u64 address, struct block *block) {
    struct block now, first;
    if (!measure_block(engine, address, &now) || (address == block->start && now.size == block->size)) return;
    if (address != block->start && measure_block(engine, block->start, &first) && first.size > address - first.start)
        return;
    remove_block(&engine->space, block);
    *block = now;
}

static inline struct item item_for(u64 address, const struct block *block) {
    return (struct item){address, block->start, block->size, .is_own = block->size && !block->source};
}

// ---- Recording the current node.

static void add_bytes(struct engine *engine, u64 bytes) {
    const struct current *current = &engine->current;
    struct nodes *nodes = &engine->nodes;
    *current->total += bytes;
    if (current->node != NONE) nodes->all.at[current->node].size += bytes;
    struct tally *tally = &nodes->tallies.at[current->group];
    if (current->node == NONE) tally->dropped_bytes += bytes;
    nodes->tallies.at[tally->root].bytes_under_root += bytes;
}

static void begin_edges(struct engine *engine) {
    if (engine->current.node == NONE) return;
    struct node *node = &engine->nodes.all.at[engine->current.node];
    node->first_edge = engine->nodes.edges.count;
    node->edge_count = node->unlisted_edges = 0;
}

static void describe_again(struct engine *engine, u8 type, u32 name) {
    const struct current *current = &engine->current;
    struct nodes *nodes = &engine->nodes;
    struct node *node = &nodes->all.at[current->node];
    bool is_structure = node->edge_count <= (current->is_start ? MOST_EDGES_OF_A_START : MOST_FIELDS);
    bool keeps_first = engine->fields.counts && !nodes->is_census && !node->stage && is_structure;
    if (keeps_first && !node->is_read_again)
        (void)APPEND(&engine->memory, nodes->first_readings,
                     (struct first_reading){current->node, node->first_edge, node->edge_count});
    node->is_read_again = true;
    // An object that has been freed since still holds those blocks in the file.
    if (!(keeps_first && node->has_inferred_edges && type == NODE_HIDDEN)) node->type = type, node->name = name;
}

// A node that is read again keeps its size and its place, and gets new edges.
static void begin_node(struct engine *engine, u8 type, u32 name, u64 size, u64 *total) {
    struct current *current = &engine->current;
    struct nodes *nodes = &engine->nodes;
    current->is_described = true;
    current->total = total;
    u64 bytes = current->block.size ? block_bytes(engine, &current->block) : size;
    if (nodes->is_census) current->step = step_for_node(nodes, current->step, type, bytes);
    current->group = nodes->is_census ? group_of(nodes, current->step, type, name)
                                      : nodes->steps.at[current->step].group;
    if (current->item.is_again) current->node = node_at(nodes, current->identity);
    // In a file, an address that was seen has no node only if it was another's storage then.
    if (current->item.is_again && (current->node != NONE || nodes->is_census)) {
        if (current->node != NONE) describe_again(engine, type, name);
    } else {
        struct tally *tally = &nodes->tallies.at[current->group];
        if (!nodes->is_census || keeps_another(nodes, tally)) {
            struct node node = {current->identity, .name = name, .step = current->step, .type = type,
                                .stage = current->stage};
            node.is_exact = nodes->steps.at[current->step].is_exact;
            current->node = add_node(nodes, node);
        }
        if (current->node != NONE) tally->kept++, tally->last_kept = current->node;
        else tally->dropped_count++;
        add_bytes(engine, bytes);
    }
    begin_edges(engine);
}

// A census keeps a container's first entries, and the few edges that say what the container is.
static inline bool keeps_edge(const struct engine *engine, bool is_internal) {
    const struct current *current = &engine->current;
    u32 most = current->is_start ? MOST_EDGES_OF_A_START : MOST_EDGES_KEPT;
    return !engine->nodes.is_census ||
           engine->nodes.all.at[current->node].edge_count < most + (is_internal ? 16 : 0);
}

static inline void add_edge(struct engine *engine, struct edge edge) {
    struct current *current = &engine->current;
    struct nodes *nodes = &engine->nodes;
    current->edge_count++;
    if (current->node == NONE) {
        nodes->tallies.at[current->group].dropped_edges += !current->item.is_again;
    } else if (!keeps_edge(engine, edge.type == EDGE_INTERNAL || edge.type == EDGE_WEAK)) {
        nodes->all.at[current->node].unlisted_edges++;
    } else if (APPEND(&engine->memory, nodes->edges, edge)) {
        nodes->all.at[current->node].edge_count++;
        nodes->all.at[current->node].has_inferred_edges |= edge.is_inferred;
    }
}

static u32 step_from_current(struct engine *engine, u8 type, u32 name, u8 tag, bool is_exact) {
    const struct current *current = &engine->current;
    struct nodes *nodes = &engine->nodes;
    bool is_key = type == EDGE_PROPERTY && current->edge_count > MOST_FIELDS && !current->is_start;
    if (is_numbered(type) || is_key || !name) type = is_exact ? EDGE_ELEMENT : EDGE_HIDDEN, name = 0;
    u32 holder = current->node == NONE ? nodes->tallies.at[current->group].last_kept : current->node;
    return number_step(nodes, (struct step){current->group, holder, name, type, tag, current->stage,
                                            .is_exact = is_exact});
}

static inline u32 inferred_step(struct engine *engine) {
    if (!engine->current.inferred_step)
        engine->current.inferred_step = step_from_current(engine, EDGE_HIDDEN, 0, 0, false);
    return engine->current.inferred_step;
}

// ---- The queue.

// While mending, what has changed is read again straight after what refers to it. A variable that
// is rebound all the time leads through objects that are gone a moment later.
static inline bool is_wanted(struct engine *engine, u64 identity) {
    if (!is_marked(&engine->space, SEEN, identity)) return true;
    return engine->is_mending && has_changed(&engine->pages, identity, 1) &&
           !is_marked(&engine->space, REREAD, identity);
}

static inline void enqueue(struct engine *engine, u64 identity, u64 address, u32 step) {
    bool is_new = mark(&engine->space, SEEN, identity);
    if (engine->is_mending) mark(&engine->space, REREAD, identity);
    (void)APPEND(&engine->memory, engine->queue, address << ENTRY_SHIFT | (is_new ? 0 : AGAIN) | step);
}

static void defer(struct engine *engine, enum delay delay, u64 identity, u64 address, u32 step) {
    if (mark(&engine->space, DEFERRED + delay, identity))
        (void)APPEND(&engine->memory, engine->deferred[delay], address << ENTRY_SHIFT | step);
}

// ---- Scanning.

static inline bool may_be_stale(const struct engine *engine, const struct block *block, u64 word, u32 offset) {
    const struct current *current = &engine->current;
    if (!current->structure.kind) return false;
    struct pointer pointer = {current->structure, offset, block->size, word - block->start};
    return current->block.size > LARGEST_STRUCTURE_BYTES || !is_field(&engine->fields, &pointer);
}

// A stale word may point into the language's objects or storage, so those wait for the exact
// references. A small block that is pointed at precisely does not, as it may soon be gone.
static void follow_block(struct engine *engine, const struct block *block, u64 word, u32 offset) {
    bool is_doubted = may_be_stale(engine, block, word, offset);
    enum delay delay = is_doubted && engine->defers_stale ? MAY_BE_STALE : INFERRED;
    // A later stage's edge is weak anyway if the first stage takes its block.
    add_edge(engine, (struct edge){block->start, EDGE_HIDDEN, true, is_doubted && !engine->current.stage, offset});
    bool is_reread = engine->rereads_from_root && engine->current.is_root && block->size < LARGE_BYTES &&
                     has_changed(&engine->pages, block->start, 1);
    if (!is_reread && !is_wanted(engine, block->start)) return;
    if (delay == MAY_BE_STALE || (engine->defers && (!block->source || word != block->start || block->size >= LARGE_BYTES)))
        defer(engine, delay, block->start, block->start, inferred_step(engine));
    else
        enqueue(engine, block->start, block->start, inferred_step(engine));
}

static void note_dangling(struct engine *engine, u64 word, u64 place) {
    if (!engine->current.is_root && engine->dangling.count < MOST_DANGLING &&
        !span_at(engine->files.at, engine->files.count, word))
        (void)APPEND(&engine->memory, engine->dangling, (struct dangling){word, place});
}

// Where an allocator keeps the next block's header in a block's last word, its free lists point
// there, and their stale links are everywhere. A word with a tag on top may be a number. Such a
// word only saves a block from being called lost.
static inline bool is_uncertain(const struct engine *engine, const struct block *block, u64 word,
                                u64 place) {
    if (word >> ADDRESS_BITS) return !engine->follows_links;
    if (!engine->sources[block->source].shares_last_word || word != block->start + block->size - 8)
        return false;
    const struct block *holder = &engine->current.block;
    return !engine->follows_links || place != holder->start + holder->size - 8;
}

static void follow_word(struct engine *engine, u64 word, u64 place, u32 offset) {
    struct space *space = &engine->space;
    u64 address = word & ((1ull << ADDRESS_BITS) - 1);
    struct block block;
    if (!find_block(space, address, &block)) {
        if (word != address || word % 8 || engine->wants_only_lasting) return;
        if (!measure_block(engine, word, &block)) return note_dangling(engine, word, place);
    } else if (engine->fields.counts && block.source && word == address && word % 16 == 0 &&
               (word != block.start || may_be_stale(engine, &block, word, offset))) {
        // The newest links of a chain lie in memory that was listed as something else.
        if (!engine->current.is_root && block.start != engine->current.identity &&
            engine->current.block.size <= LARGEST_STRUCTURE_BYTES)
            update_block(engine, word, &block);
    }
    if (block.start == engine->current.identity) return;
    if (is_uncertain(engine, &block, word, place)) {
        if (!is_marked(space, SEEN, block.start)) mark(space, DOUBTED, block.start);
        return;
    }
    bool is_seen = is_marked(space, SEEN, block.start);
    if (engine->wants_only_lasting && (is_seen || !is_marked(space, LASTING, block.start))) return;
    if (!is_seen && engine->decoder.accept) {
        struct item item = item_for(word, &block);
        if (!engine->decoder.accept(engine->decoder.context, &engine->walk, &item)) return;
    }
    follow_block(engine, &block, word, offset);
}

static void scan_range(struct engine *engine, u64 start, u64 size) {
    if ((start | size) >> ADDRESS_BITS) return;
    const u64 end = (start + size) & -8ull;
    for (u64 at = (start + 7) & -8ull, next; at < end && !engine->memory.is_exhausted; at = next) {
        next = least((at | (PAGE_BYTES - 1)) + 1, end);
        if (size > AREA_BYTES && is_untouched(&engine->pages, at)) continue;
        const u64 *page = page_at(&engine->pages, at & -(u64)PAGE_BYTES, !engine->current.is_root);
        if (!page) continue;
        // Following a word may read other pages, so the likely words are picked out first.
        u64 words[PAGE_WORDS], count = 0;
        uint16_t places[PAGE_WORDS];
        for (u64 index = at / 8 % PAGE_WORDS, last = index + (next - at) / 8; index < last; index++) {
            u64 word = page[index];
            words[count] = word, places[count] = index;
            // A mapping that is newer than the listing is high up, and has a block at its start.
            count += may_point_in(&engine->space, word) |
                     (((word >> 32) - 1 < 0xffff) & (word % PAGE_BYTES <= LONGEST_PRE_HEADER));
        }
        for (u64 index = 0; index < count; index++) {
            u64 place = (at & -(u64)PAGE_BYTES) + 8 * places[index];
            follow_word(engine, words[index], place, least((place - start) / 8, INT32_MAX));
        }
    }
}

// ---- What a decoder calls.

static bool walk_read(struct walk *walk, u64 address, void *into, u64 size) {
    return read_bytes(&((struct engine *)walk)->pages, address, into, size);
}

static u32 walk_text(struct walk *walk, const void *bytes, u64 length) {
    struct engine *engine = (struct engine *)walk;
    const struct current *current = &engine->current;
    bool is_recorded = current->node != NONE && keeps_edge(engine, false);
    return add_text(&engine->nodes, bytes, length,
                    walk->is_for_file || !current->is_described || is_recorded);
}

static u64 walk_block_at(struct walk *walk, u64 address, u64 *size) {
    struct block block;
    if (!find_block(&((struct engine *)walk)->space, address, &block)) block = (struct block){0};
    if (size) *size = block.size;
    return block.start;
}

static void walk_describe(struct walk *walk, enum node_type type, u32 name, u64 size) {
    struct engine *engine = (struct engine *)walk;
    if (engine->current.identity && !engine->current.is_described)
        begin_node(engine, type, valid_text(&engine->nodes, name), least(size, 1ull << 40),
                   type == NODE_NATIVE ? &engine->buffer_bytes : &engine->language_bytes);
}

static void walk_locate(struct walk *walk, u32 file, u32 line) {
    struct engine *engine = (struct engine *)walk;
    if (!engine->current.is_described || engine->current.node == NONE) return;
    engine->nodes.all.at[engine->current.node].file = valid_text(&engine->nodes, file);
    engine->nodes.all.at[engine->current.node].line = least(line, INT32_MAX);
}

static void refer(struct engine *engine, u8 type, u32 name, u64 address, u8 tag, bool defers) {
    if (!engine->current.is_described || !address || address % 8 || address >> ADDRESS_BITS) return;
    u64 identity = identity_of(engine, address);
    name = is_numbered(type) ? name : valid_text(&engine->nodes, name);
    add_edge(engine, (struct edge){identity, type, false, false, name});
    if (type == EDGE_WEAK || !is_wanted(engine, identity)) return;
    if (!defers)
        enqueue(engine, identity, address, step_from_current(engine, type, name, tag, true));
    else if (!is_marked(&engine->space, DEFERRED, identity))
        defer(engine, EXACT, identity, address, step_from_current(engine, type, name, tag, true));
}

static void walk_refer(struct walk *walk, enum edge_type type, u32 name, u64 address, u8 tag) {
    refer((struct engine *)walk, type, name, address, tag, false);
}

static void walk_refer_later(struct walk *walk, enum edge_type type, u32 name, u64 address, u8 tag) {
    refer((struct engine *)walk, type, name, address, tag, ((struct engine *)walk)->defers);
}

static void note_part(struct engine *engine, u64 address) {
    (void)APPEND(&engine->memory, engine->parts, (struct part){address, engine->current.position});
}

static void walk_take(struct walk *walk, u64 address, u64 size) {
    struct engine *engine = (struct engine *)walk;
    struct block block;
    if (!engine->current.is_described || !address || address >> ADDRESS_BITS) return;
    bool is_listed = find_block(&engine->space, address, &block);
    u64 identity = is_listed ? block.start : address;
    if (identity == engine->current.identity) return;
    note_part(engine, address);
    if (!mark(&engine->space, SEEN, identity)) return;
    add_bytes(engine, is_listed ? block_bytes(engine, &block) : least(size, 1ull << 40));
}

static void walk_scan(struct walk *walk, u64 address, u64 size) {
    struct engine *engine = (struct engine *)walk;
    struct block block;
    if (!engine->current.is_described || address >> ADDRESS_BITS) return;
    bool is_listed = find_block(&engine->space, address, &block);
    if (is_listed ? block.start != engine->current.identity
                  : (address ^ engine->current.identity) >= PAGE_BYTES)
        note_part(engine, address);
    scan_range(engine, address,
               least(size, is_listed ? block.start + block.size - address : LONGEST_UNLISTED_SCAN));
}

// ---- One entry's turn.

// An object of a C++ class with virtual functions begins with a pointer into a loaded file. Asking
// for a name is slow, and a large library has thousands of classes with one object each.
static struct class *class_of(struct engine *engine, u64 word) {
    if (word % 8 || !span_at(engine->files.at, engine->files.count, word)) return NULL;
    struct slot *slot = slot_for(&engine->memory, &engine->classes_by_word, word,
                                 engine->classes.count < MOST_CLASSES);
    if (slot && !slot->number_plus_one && APPEND(&engine->memory, engine->classes, (struct class){0}))
        slot->number_plus_one = engine->classes.count;
    if (!slot || !slot->number_plus_one) return NULL;
    struct class *class = &engine->classes.at[slot->number_plus_one - 1];
    bool is_early = engine->walk.is_for_file && slot->number_plus_one <= CLASSES_NAMED_AT_ONCE;
    if (!class->is_asked && (is_early || class->waiting_count == UNNAMED_OBJECTS)) {
        class->is_asked = true;
        class->name = valid_text(&engine->nodes, engine->name_class(word));
        for (u32 at = 0; class->name && at < class->waiting_count; at++)
            if (class->waiting[at] != NONE) engine->nodes.all.at[class->waiting[at]].name = class->name;
    }
    return class;
}

static void expand_block(struct engine *engine, const struct block *block) {
    u64 first_word;
    read_bytes(&engine->pages, block->start, &first_word, sizeof first_word);
    // The language's own arenas were not surveyed.
    if (engine->fields.counts && block->source && engine->current.stage == engine->fields.stage) {
        struct structure structure = structure_of(&engine->fields, block->size, first_word);
        // An earlier stage takes all that it can reach meanwhile, so a mere doubt is not enough.
        if (!engine->current.stage || is_common_class(&engine->fields, structure))
            engine->current.structure = structure;
    }
    struct class *class = class_of(engine, first_word);
    u64 *total = block->source ? &engine->native_bytes : &engine->language_bytes;
    begin_node(engine, NODE_NATIVE, class && class->name ? class->name : engine->block_name, 0, total);
    if (class && !class->is_asked) class->waiting[class->waiting_count++] = engine->current.node;
    // A census counts all the blocks behind one holder together, however they lead to one another.
    if (engine->nodes.is_census) {
        const struct step *step = &engine->nodes.steps.at[engine->current.step];
        if (!step->is_exact) engine->current.inferred_step = engine->current.step;
    }
    scan_range(engine, block->start, block->size);
}

static void expand_entry(struct engine *engine, u64 entry) {
    u64 position = engine->history.count, address = entry_address(entry);
    remember(&engine->memory, &engine->history, (struct visit){address, entry % AGAIN});
    struct current *current = &engine->current;
    const struct step step = engine->nodes.steps.at[entry % AGAIN];
    struct block block;
    if (!block_of_object(engine, address, &block) &&
        (step.is_exact || !measure_block(engine, address, &block)))
        block = (struct block){0};
    else if (engine->fields.counts && !step.is_exact && block.size > LARGEST_STRUCTURE_BYTES)
        update_block(engine, address, &block);
    // It has been freed, and whatever takes its place is yet to be read.
    if (!block.size && !step.is_exact) return unmark(&engine->space, SEEN, address);
    *current = (struct current){item_for(address, &block), block, block.size ? block.start : address,
                                position, .step = entry % AGAIN, .node = NONE, .stage = step.stage,
                                .is_start = step.is_start};
    current->item.tag = step.tag;
    current->item.is_again = entry & AGAIN;
    if (engine->decoder.expand)
        engine->decoder.expand(engine->decoder.context, &engine->walk, &current->item);
    if (!current->is_described && block.size) expand_block(engine, &block);
}

// Returns false once the queue is empty. Each level is read in the order of its addresses.
static inline bool expand_next(struct engine *engine) {
    if (engine->next == engine->queue.count || engine->memory.is_exhausted) return false;
    if (engine->next >= engine->level_end) {
        engine->level_end = engine->queue.count -= engine->next;
        memmove(engine->queue.at, engine->queue.at + engine->next, 8 * engine->queue.count);
        sort_words(engine->queue.at, engine->queue.count);
        engine->next = 0;
    }
    if (engine->is_mending || engine->history.count % ITEMS_PER_CHECK == 0) forget_old_contents(&engine->pages);
    expand_entry(engine, engine->queue.at[engine->next++]);
    engine->current = (struct current){.node = NONE};
    return true;
}
