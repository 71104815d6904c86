/* Reads a V8 heap from outside its process: the entry points that runtimes/v8/outside/ calls.
 *
 * Each returns a negative `enum failure`, after which only `v8_close` may be called, or else a
 * result. Long jobs come in steps, between which the caller reports progress, rests or gives up. */
#include "v8_writer.h"

/* kernel.py mirrors this. */
struct settings {
    struct image image;
    int spill_fd, file_fd;
    u32 file_range_count;
    u64 limit_bytes, heap;
    const struct file_range *file_ranges;
};

struct reader {
    struct budget budget;
    struct copy copy;
    struct reading reading;
    struct texts texts;
    struct objects objects;
    struct list roots[ROOT_KINDS];
    struct table later;
    struct dangling dangling;
    struct blocks blocks;
    struct walk *walk;
    struct writer *writer;
};

#define ENTER(reader)                          \
    switch (setjmp((reader)->budget.failed)) { \
    case 0:                                    \
        break;                                 \
    case NO_ROOM:                              \
        return NO_ROOM;                        \
    case TOO_MANY_PAGES:                       \
        return TOO_MANY_PAGES;                 \
    default:                                   \
        return WRITE_FAILED;                   \
    }

u64 v8_reader_bytes(void) { return sizeof(struct reader); }

/* `reader` is zeroed memory of that size. `layout` may be filled until the first read. */
i64 v8_open(struct reader *reader, const struct settings *settings, const struct layout *layout) {
    ENTER(reader);
    reader->budget.limit_bytes = settings->limit_bytes;
    reader->budget.spill_fd = settings->spill_fd;
    reader->reading.copy = &reader->copy;
    reader->reading.heap = settings->heap;
    reader->reading.remote.image = reader->reading.aside.image = settings->image;
    reader->objects = (struct objects){
        .copy = &reader->copy,
        .live = &reader->reading.remote,
        .layout = layout,
        .file_fd = settings->file_fd,
        .file_ranges = settings->file_ranges,
        .file_range_count = settings->file_range_count,
        .store.budget = &reader->budget,
    };
    open_copy(&reader->copy, &reader->budget);
    open_texts(&reader->texts, &reader->budget);
    return 0;
}

i64 v8_close(struct reader *reader) {
    release(&reader->objects.store);
    release(&reader->texts.store);
    release(&reader->copy.store);
    return 0;
}

i64 v8_intern(struct reader *reader, const char *spelling, u64 length) {
    ENTER(reader);
    return intern(&reader->texts, spelling, length);
}

/* The words to pack shortest, commonest first. `kept_words` is NONE but for the maps of strings,
 * and `object_words` is 0 but for those of plain objects. */
i64 v8_set_common(struct reader *reader, const u64 *words, const u32 *kept_words,
                  const u8 *object_words, u64 count, u64 empty_array, u64 kept_otherwise) {
    struct copy *copy = &reader->copy;
    copy->empty_array = empty_array;
    copy->kept_words = kept_otherwise;
    for (u32 at = 0; at < least(count, COMMON_WORDS); at++) {
        struct common_word *slot = common_slot(copy, words[at]);
        bool is_text = kept_words[at] != NONE;
        if (slot->word && (slot->begins_text || !is_text))
            continue;
        u8 code = at < FREE_WORDS ? CODE_FREE + at : CODE_COMMON;
        *slot = (struct common_word){words[at], code,
                                     at,        empty_array ? object_words[at] : 0,
                                     is_text,   is_text ? kept_words[at] : copy->kept_words};
        ITEM(copy->bases, u64, BASE_COMMON + at) = words[at];
    }
    return 0;
}

static void forget_walk(struct reader *reader) {
    struct objects *objects = &reader->objects;
    release(&objects->store);
    objects->shapes = objects->names = objects->functions = objects->scripts = objects->scopes =
        (struct table){0};
    objects->last_shape = NULL;
    reader->walk = NULL;
    reader->writer = NULL;
}

/* Begins a pass. `ranges` has the start, end and `enum page_kind` of each page that V8 lists. */
i64 v8_list_pages(struct reader *reader, const u64 (*ranges)[3], u64 count, u64 old_has_moved) {
    ENTER(reader);
    struct copy *copy = &reader->copy;
    struct reading *reading = &reader->reading;
    reading->follows_pointers = copy->pages.count > 0;
    reading->collections_address = reading->swapped_blocks = 0;
    reading->has_collected = false;
    reading->notes_busy = !old_has_moved;
    give_back(&copy->store, reader->later.entries, reader->later.capacity * sizeof(struct entry));
    reader->later = (struct table){0};
    set_young(reading, NULL, 0, 0);
    for (u64 number = 0; number < copy->pages.count; number++)
        page_numbered(copy, number)->kind = UNLISTED;
    for (u64 at = 0; at < count; at++)
        for (u64 address = ranges[at][0]; address < ranges[at][1]; address += PAGE_BYTES) {
            struct page *page = add_page(copy, address);
            bool is_large = ranges[at][1] - ranges[at][0] > PAGE_BYTES;
            /* A page's header takes up to two blocks, and the object's own follows it. */
            page->large_from = !is_large ? PAGE_BLOCKS : address == ranges[at][0] ? 3 : 0;
            page->kind = ranges[at][2];
            page->first = page_at(copy, ranges[at][0]);
            page->page_count = (ranges[at][1] - address + PAGE_BYTES - 1) / PAGE_BYTES;
            page->losses = 0;
        }
    for (u64 number = 0; number < copy->pages.count; number++) {
        struct page *page = page_numbered(copy, number);
        page->busy = old_has_moved ? 0 : page->busy;
        if (page->kind != OLD && page->kind != READ_ONLY)
            drop_page(copy, page);
    }
    clear_marks(copy);
    return 0;
}

/* Each of `pieces` is the start and end of a part of those ranges that lies within one page. */
i64 v8_read_pages(struct reader *reader, const u64 (*pieces)[2], u64 count) {
    ENTER(reader);
    for (u64 at = 0; at < count; at++) {
        struct page *page = page_at(&reader->copy, pieces[at][0]);
        page->wanted = 0;
        read_blocks(&reader->reading, page, 0, pieces[at][1]);
    }
    return 0;
}

/* For a core that was taken during a collection, before `v8_read_pages`, with the same pieces.
 * Returns how many objects so far lack their maps. */
i64 v8_find_moves(struct reader *reader, const u64 (*pieces)[2], u64 count) {
    ENTER(reader);
    struct reading *reading = &reader->reading;
    struct remote *remote = &reading->remote;
    for (u64 at = 0; at < count; at++) {
        read_window(remote, pieces[at][0], pieces[at][1]);
        note_moves(&reading->moves, &reader->copy, pieces[at][0], (const u64 *)remote->window,
                   (remote->window_end - pieces[at][0]) / 8, find_new_page, reading);
    }
    return reading->moves.staying;
}

static bool is_live_map(struct reader *reader, u64 word) {
    struct remote *aside = &reader->reading.aside;
    u64 meta, head[2];
    return is_strong(word) && read_aside(aside, untagged(word), &meta, 8) && is_strong(meta) &&
           read_aside(aside, untagged(meta), head, sizeof head) &&
           (u16)(head[1] >> 32) == reader->objects.layout->map_type;
}

/* Searches a range outside the heap for those objects, each with its map after it. */
i64 v8_find_maps(struct reader *reader, u64 start, u64 end) {
    ENTER(reader);
    struct moves *moves = &reader->reading.moves;
    struct remote *remote = &reader->reading.remote;
    for (u64 previous = 0; start < end; start += BLOCK_BYTES) {
        if (page_at(&reader->copy, start))
            continue;
        read_window(remote, start, start + BLOCK_BYTES);
        for (u64 at = 0; at < (remote->window_end - start) / 8; at++) {
            u64 word = word_at(remote->window, at);
            if (stays(moves, previous) && is_live_map(reader, word))
                *value_for(&reader->copy.store, &moves->maps, previous | 1) = word;
            previous = word;
        }
    }
    return 0;
}

/* Marks the blocks that have changed as busy, and returns whether there are any. */
i64 v8_find_changes(struct reader *reader, const u64 (*pieces)[2], u64 count) {
    bool has_any = false;
    for (u64 at = 0; at < count; at++) {
        struct page *page = page_at(&reader->copy, pieces[at][0]);
        u64 changed = changed_blocks(&reader->reading, page, pieces[at][1]);
        page->busy |= changed;
        has_any |= changed != 0;
    }
    return has_any;
}

/* An unlisted page may be the first of a large object. Only arrays and strings are large, and
 * their maps are read-only, so the shapes that this looks up stay true. */
static void want_rest_of_object(struct reader *reader, u64 object) {
    struct objects *objects = &reader->objects;
    u64 map = slot(objects, object, 0);
    const struct page *map_page = page_at(&reader->copy, map);
    const struct shape *shape =
        map_page && map_page->kind == READ_ONLY ? shape_of_map(objects, map) : NULL;
    if (!shape || object % PAGE_BYTES > 2 * BLOCK_BYTES)
        return;
    u64 end = untagged(object) + 8 * words_of(objects, object, shape, slot(objects, object, 1));
    for (u64 address = (object | (PAGE_BYTES - 1)) + 1; address < end; address += PAGE_BYTES) {
        forget_window(&reader->reading.aside);
        if (!is_present(&reader->reading.aside, address))
            return;
        struct page *page = add_page(&reader->copy, address);
        /* It may have been a young page before V8 gave it back. */
        page->kind = page->kind == FROM_SPACE ? UNLISTED : page->kind;
        want(&reader->reading, page, UINT64_MAX);
    }
}

static void read_wanted(struct reader *reader) {
    struct reading *reading = &reader->reading;
    while (reading->queue.count && !reading->has_collected) {
        struct page *page = ITEM(reading->queue, struct page *, --reading->queue.count);
        read_wanted_of(reading, page);
        page->is_queued = false;
        if (page->wanted) {
            want(reading, page, 0);
        } else if (page->found_by) {
            want_rest_of_object(reader, page->found_by);
            page->found_by = 0;
        }
    }
}

/* Returns how many slots have gained or lost a reference. */
static u64 read_unsettled(struct reader *reader, bool only_changing) {
    reader->reading.shifted_slots = 0;
    for (u64 number = 0; number < reader->copy.pages.count; number++) {
        struct page *page = page_numbered(&reader->copy, number);
        u64 blocks = only_changing ? changing_blocks(page) : page->unsettled;
        if (blocks)
            want(&reader->reading, page, blocks);
        want_all_after_losses(&reader->reading, page);
    }
    read_wanted(reader);
    return reader->reading.shifted_slots;
}

enum { FEW_SLOTS = 256, MOST_ROUNDS = 16 };

/* A queue whose head is read later than its tail comes out short. A round that finds little change
 * proves that its blocks are nearly of one moment, however long memtop waited for the CPU. So does
 * one that finds no more than is usual for a program that writes as fast as memtop reads. */
static void read_until_level(struct reader *reader) {
    u64 fewest = UINT32_MAX;
    for (u32 round = 0; round < MOST_ROUNDS && !reader->reading.has_collected; round++) {
        u64 shifted = read_unsettled(reader, round > 0);
        if (shifted <= FEW_SLOTS || (round > 2 && shifted <= 2 * fewest))
            return;
        fewest = least(fewest, shifted);
    }
}

/* Ends a pass with what it has left to read, so that an attempt to settle has little. */
i64 v8_end_pass(struct reader *reader) {
    ENTER(reader);
    reader->reading.follows_pointers = reader->reading.notes_busy = true;
    read_unsettled(reader, false);
    return 0;
}

/* Begins an attempt to settle, which a collection ends. `activity` and `counts` are the first and
 * last of the words at `collections_address`, as they were before the young pages were listed. */
i64 v8_begin_settling(struct reader *reader, u64 collections_address, u64 activity, u64 counts,
                      const u64 *young_pages, u64 young_count, u64 to_space_count) {
    ENTER(reader);
    struct reading *reading = &reader->reading;
    reading->has_collected = false;
    reading->collections_address = collections_address;
    reading->activity = activity;
    for (u64 number = 0; counts != reading->counts && number < reader->copy.pages.count; number++) {
        struct page *page = page_numbered(&reader->copy, number);
        page->changed[1] = page->changed[0];
        page->changed[0] = 0;
    }
    reading->counts = counts;
    set_young(reading, young_pages, young_count, to_space_count);
    read_until_level(reader);
    return !reading->has_collected;
}

i64 v8_set_roots(struct reader *reader, u64 kind, const u64 *words, u64 count) {
    ENTER(reader);
    struct list *roots = &reader->roots[kind];
    roots->count = 0;
    for (u64 at = 0; at < count; at++) {
        u64 root = after_move(&reader->reading.moves, words[at]);
        if (!is_strong(root))
            continue;
        APPEND(&reader->copy.store, roots, u64) = root;
        if (!page_at(&reader->copy, root))
            find_new_page(&reader->reading, root);
        follow_pointer(&reader->reading, root);
    }
    return 0;
}

/* Most of the young generation is garbage, and a busy program fills it faster than it can be read.
 * So only the objects that pointers lead to are read. `shape` is that of the one before. */
static void read_young_object(struct reader *reader, u64 object, struct shape *shape) {
    struct reading *reading = &reader->reading;
    struct objects *objects = &reader->objects;
    struct page *page = page_at(&reader->copy, object);
    u64 start = untagged(object), words[BLOCK_WORDS];
    read_young_blocks(reading, page, start, start + 16);
    read_words(&reader->copy, start, 2, words);
    if (words[0] != shape->map && is_strong(words[0])) {
        follow_pointer(reading, words[0]);
        read_wanted(reader);
    }
    if (!is_strong(words[0]) || (words[0] != shape->map && !read_shape(objects, words[0], shape)))
        return;
    u64 next_block = (start | (BLOCK_BYTES - 1)) + 1;
    if (!shape->words && shape->type->body == BODY_UP_TO_NEXT)
        read_young_blocks(reading, page, next_block, next_block + BLOCK_BYTES);
    u64 end =
        least(start + 8 * words_of(objects, object, shape, words[1]), page->address + PAGE_BYTES);
    if (end > next_block)
        read_young_blocks(reading, page, next_block, end);
    note_filled(page, start, end);
    bool has_pointers =
        shape->form != FORM_RAW && (shape->words || shape->type->body != BODY_STRING);
    for (u64 at = start + 8; at < end && has_pointers; at += BLOCK_BYTES) {
        u32 count = read_words(&reader->copy, at, least(BLOCK_WORDS, (end - at) / 8), words);
        for (u32 index = 0; index < count; index++)
            if (is_pointer(words[index]))
                follow_pointer(reading, words[index]);
    }
}

static __attribute__((noinline)) void read_young_objects(struct reader *reader, u64 most) {
    struct reading *reading = &reader->reading;
    struct shape shape = {0};
    for (read_wanted(reader); reading->young_queue.count && !reading->has_collected && most;
         most--) {
        read_young_object(reader, ITEM(reading->young_queue, u64, --reading->young_queue.count),
                          &shape);
        if (!reading->young_queue.count)
            read_wanted(reader);
    }
}

enum settling { COLLECTED, SETTLED, BEHIND };

/* Reads some of the young objects that are wanted, and what they lead to. `top` is where the
 * program allocates now, or 0. */
i64 v8_catch_up(struct reader *reader, u64 top, u64 most) {
    ENTER(reader);
    struct reading *reading = &reader->reading;
    const struct page *last = top ? page_at(&reader->copy, top - 1) : NULL;
    reading->young_top = last && last->kind == TO_SPACE ? young_place(last, top) : 0;
    read_young_objects(reader, most);
    return has_collected(reading) ? COLLECTED : reading->young_queue.count ? BEHIND : SETTLED;
}

i64 v8_note_later(struct reader *reader, const u64 *words, u64 count, u64 young_has_moved) {
    ENTER(reader);
    forget_window(&reader->reading.aside);
    for (u64 at = 0; at < count; at++)
        note_later(&reader->reading, &reader->later, words[at], young_has_moved);
    return 0;
}

i64 v8_note_changed_slots(struct reader *reader, u64 young_has_moved) {
    ENTER(reader);
    bool has_changed = false;
    for (u64 number = 0; number < reader->copy.pages.count; number++)
        has_changed |= note_changed_slots(&reader->reading, &reader->later,
                                          page_numbered(&reader->copy, number), young_has_moved);
    return has_changed;
}

i64 v8_begin_walk(struct reader *reader, u64 group_capacity, u64 for_file) {
    ENTER(reader);
    forget_walk(reader);
    struct walk *walk = reader->walk = take(&reader->objects.store, sizeof *walk);
    walk->visit.objects = &reader->objects;
    walk->visit.texts = &reader->texts;
    walk->later = &reader->later;
    walk->dangling = &reader->dangling;
    reader->dangling.walks++;
    reader->dangling.is_at_rest = !reader->reading.activity && !reader->reading.swapped_blocks;
    memcpy(walk->roots, reader->roots, sizeof walk->roots);
    begin_walk(walk, group_capacity, for_file);
    return 0;
}

i64 v8_continue_walk(struct reader *reader, u64 most, struct totals *totals) {
    ENTER(reader);
    bool goes_on = continue_walk(reader->walk, most);
    *totals = reader->walk->totals;
    return goes_on;
}

i64 v8_anchor_count(struct reader *reader) { return reader->walk->anchors.all.count; }

i64 v8_anchors(struct reader *reader, struct anchor *anchors) {
    const struct list *all = &reader->walk->anchors.all;
    for (u64 at = 0; at < all->count; at++)
        anchors[at] = ITEM(*all, struct anchor, at);
    return 0;
}

i64 v8_add_native_bytes(struct reader *reader, const u32 *groups, const u64 *bytes, u64 count) {
    for (u64 at = 0; at < count; at++) {
        reader->walk->groups[groups[at]].bytes += bytes[at];
        reader->walk->groups[groups[at]].native_bytes += bytes[at];
    }
    return 0;
}

/* Adds a root outside the heap, and a group of its `count` blocks. At most MOST_NATIVE_ROOTS. */
i64 v8_add_native_root(struct reader *reader, u64 name, u64 block_name, u64 count, u64 bytes) {
    ENTER(reader);
    struct walk *walk = reader->walk;
    walk->group_capacity += 2;
    u32 root = group_for(walk, 0, 0, 0, name), items = group_for(walk, root, 0, ANY, block_name);
    walk->groups[root].count = 1;
    walk->groups[root].references = walk->groups[items].count = count;
    return v8_add_native_bytes(reader, &items, &bytes, 1);
}

/* The tables must last until the file is written. */
i64 v8_set_blocks(struct reader *reader, void *nodes, u64 node_count, void *edges, u64 edge_count,
                  void *links, u64 link_count, u64 native_roots) {
    reader->blocks = (struct blocks){{nodes, node_count, 0}, {edges, edge_count, 0},
                                     {links, link_count, 0}, native_roots};
    return 0;
}

i64 v8_group_count(struct reader *reader) { return reader->walk->group_count; }

i64 v8_groups(struct reader *reader, struct group *groups, u32 *labels, u32 *limits) {
    memcpy(groups, reader->walk->groups, reader->walk->group_count * sizeof *groups);
    memcpy(labels, reader->walk->labels, reader->walk->group_count * sizeof *labels);
    memcpy(limits, reader->walk->limits, reader->walk->group_count * sizeof *limits);
    return 0;
}

i64 v8_text_count(struct reader *reader) { return reader->texts.all.count; }

/* Adds each class's objects and bytes to the row that has the number of its name. */
i64 v8_classes(struct reader *reader, u64 (*rows)[2]) {
    for (const struct shape *shape = reader->objects.last_shape; shape; shape = shape->next) {
        rows[shape->class_name][0] += shape->count;
        rows[shape->class_name][1] += shape->bytes;
    }
    return 0;
}

/* The small integer `name` of an object that has a shape of its own and also `other`. 0 if none. */
i64 v8_find_integer(struct reader *reader, u64 name, u64 other) {
    ENTER(reader);
    struct objects *objects = &reader->objects;
    for (const struct shape *shape = objects->last_shape; shape; shape = shape->next) {
        if (shape->count != 1 || !own_property(objects, &reader->texts, shape->first_object, other))
            continue;
        u64 value = own_property(objects, &reader->texts, shape->first_object, name);
        if (value && is_smi(value))
            return value >> 32;
    }
    return 0;
}

const char *v8_spelling(struct reader *reader, u64 number) {
    return text_of(&reader->texts, number)->spelling;
}

/* The most memory that it has had, what it has spilled, swapped blocks met, and the last errno. */
i64 v8_usage(struct reader *reader, u64 *figures) {
    const struct budget *budget = &reader->budget;
    u64 all[] = {budget->peak_bytes, budget->spilled_bytes, reader->reading.swapped_blocks,
                 budget->error_number};
    memcpy(figures, all, sizeof all);
    return 0;
}

/* `fds` take the nodes, the edges, the locations and the strings. Returns the number of pages. */
i64 v8_begin_writing(struct reader *reader, const int *fds) {
    ENTER(reader);
    reader->writer = take(&reader->objects.store, sizeof *reader->writer);
    reader->writer->blocks = &reader->blocks;
    begin_writing(reader->writer, reader->walk, fds);
    return reader->copy.pages.count;
}

/* `rows` gets the number of nodes and of edges written so far. */
i64 v8_continue_writing(struct reader *reader, u64 most, u64 *rows) {
    ENTER(reader);
    bool goes_on = continue_writing(reader->writer, most);
    rows[0] = reader->writer->outputs[NODES].rows;
    rows[1] = reader->writer->outputs[EDGES].rows;
    return goes_on;
}
