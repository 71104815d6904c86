/* Fills the copy from a process that goes on running, and brings it up to date.
 *
 * A pass reads all old pages, and packs again only the blocks that changed. To settle is to read,
 * between two collections, every block that points into the young generation and the objects
 * there that they lead to. In both, the
 * target of a pointer that is new is read after the pointer, so that it is there when walked. */
#pragma once
#include "native/remote.h"
#include "v8_moves.h"

enum { ABSENT_SLOTS = 1024, COLLECTION_WORDS = 4, DESCRIPTION_WORDS = 16 };

struct reading {
    struct copy *copy;
    u64 heap;
    struct list queue;
    /* In the first pass every pointer is new, and none is followed. */
    bool follows_pointers;
    /* After a major collection, that a block has changed says nothing about the program. */
    bool notes_busy;
    u64 swapped_blocks;
    /* How many slots were seen to gain a reference or to lose one. */
    u64 shifted_slots;
    /* Where V8 says whether it is collecting and how often it has, and what it said at the start
     * of this attempt to settle. The address is 0 during a pass. */
    u64 collections_address, activity, counts;
    bool has_collected;
    /* The young objects to be read, and the place in to-space that allocation is known to have
     * passed. */
    struct list to_space, young_queue;
    u64 young_top;
    u64 absent_pages[ABSENT_SLOTS];
    struct moves moves;
    /* A second reader, since `remote` has the block that is being packed. */
    struct remote remote, aside;
};

static void want(struct reading *reading, struct page *page, u64 blocks) {
    if (page->kind == TO_SPACE || page->kind == FROM_SPACE)
        return;
    page->wanted |= blocks;
    if (!page->is_queued)
        APPEND(&reading->copy->store, &reading->queue, struct page *) = page;
    page->is_queued = true;
}

/* A page's description names its heap. It is at the page's start, or where its second word points.
 */
static bool is_page_of_heap(struct reading *reading, u64 address) {
    u64 words[DESCRIPTION_WORDS];
    for (int step = 0; step < 2; step++, address = words[1]) {
        forget_window(&reading->aside);
        if (address >> 52 || !read_aside(&reading->aside, address, words, sizeof words))
            return false;
        for (int at = 0; at < DESCRIPTION_WORDS; at++)
            if (words[at] == reading->heap)
                return true;
    }
    return false;
}

/* A page that V8 added after its lists were read. */
static struct page *find_new_page(void *context, u64 pointer) {
    struct reading *reading = context;
    u64 address = pointer & -(u64)PAGE_BYTES;
    u64 *absent = &reading->absent_pages[(address >> PAGE_SHIFT) % ABSENT_SLOTS];
    if (*absent == address || !is_page_of_heap(reading, address)) {
        *absent = address;
        return NULL;
    }
    struct page *page = add_page(reading->copy, address);
    page->found_by = pointer;
    want(reading, page, UINT64_MAX);
    return page;
}

static inline u64 young_place(const struct page *page, u64 address) {
    return (u64)page->turn * PAGE_BYTES + (address - page->address);
}

static void follow_pointer(struct reading *reading, u64 pointer) {
    struct page *page = page_at(reading->copy, pointer);
    if (!page || page->kind == READ_ONLY)
        return;
    if (page->kind == TO_SPACE && !is_marked(page, pointer)) {
        mark(page, pointer);
        APPEND(&reading->copy->store, &reading->young_queue, u64) = untagged(pointer) + 1;
    } else if (!is_marked(page, pointer)) {
        mark(page, pointer);
        bool is_new = page->kind == UNLISTED && !page->blocks[block_in_page(pointer)];
        if (is_new)
            page->found_by = pointer;
        want(reading, page, is_new ? UINT64_MAX : 1ull << block_in_page(pointer));
    }
}

static u64 hash_block(const u64 *words) {
    u64 lanes[4] = {1, 2, 3, 4};
    for (u32 at = 0; at < BLOCK_WORDS; at += 4)
        for (u32 lane = 0; lane < 4; lane++) {
            u64 mixed = (lanes[lane] ^ words[at + lane]) * 0x9e3779b97f4a7c15u;
            lanes[lane] = mixed << 29 | mixed >> 35;
        }
    return mix(mix(lanes[0], lanes[1]), mix(lanes[2], lanes[3]));
}

/* Follows a block's pointers into the young generation, and returns whether it has any. Between
 * collections nothing that lives points into from-space, though dead objects do. In a pass all
 * young pages count as from-space, and so may one that V8 has added since. */
static bool follow_young(struct reading *reading, const u64 *words) {
    u32 young = reading->collections_address ? 1 << TO_SPACE : 1 << FROM_SPACE | 1 << UNLISTED;
    bool has_any = false;
    for (u32 at = 0; at < BLOCK_WORDS; at++) {
        const struct page *page = is_pointer(words[at]) ? page_at(reading->copy, words[at]) : NULL;
        has_any |= page && young >> page->kind & 1;
        if (page && page->kind == TO_SPACE)
            follow_pointer(reading, words[at]);
    }
    return has_any;
}

/* An empty slot has a placeholder from the read-only space, or an integer. */
static inline bool is_reference(const struct copy *copy, u64 word) {
    const struct page *page = is_strong(word) ? page_at(copy, word) : NULL;
    return page && page->kind != READ_ONLY;
}

/* One look that finds a block unchanged shows little, since the program may not have been running.
 * A collection shows that it was. */
static inline u64 changing_blocks(const struct page *page) {
    return page->changed[0] | page->changed[1];
}

/* Returns whether the block changed. */
static bool update_block(struct reading *reading, struct page *page, u32 block, const u64 *words,
                         struct packing *packing) {
    struct copy *copy = reading->copy;
    u64 hash = hash_block(words), bit = 1ull << block, before[BLOCK_WORDS];
    bool was_known = page->blocks[block];
    if (was_known && hash == page->hashes[block]) {
        *packing = (struct packing){.kept_words = copy->kept_words};
        if (page->unsettled & bit && !follow_young(reading, words) && !(changing_blocks(page) & bit))
            page->unsettled &= ~bit;
        return false;
    }
    bool follows = reading->follows_pointers;
    if (follows)
        read_words(copy, page->address + block * BLOCK_BYTES, BLOCK_WORDS, before);
    pack_block(copy, page, block, words, packing, find_new_page, reading);
    page->hashes[block] = hash;
    page->busy |= was_known && reading->notes_busy ? bit : 0;
    page->changed[0] |= follows && reading->notes_busy ? bit : 0;
    for (u32 at = 0; follows && at < BLOCK_WORDS; at++) {
        if (words[at] == before[at])
            continue;
        bool was_reference = is_reference(copy, before[at]);
        if (was_reference != is_reference(copy, words[at])) {
            reading->shifted_slots++;
            page->first->losses += was_reference && reading->collections_address;
        }
        if (is_pointer(words[at]))
            follow_pointer(reading, words[at]);
    }
    if (follows && packing->points_into & 1 << TO_SPACE)
        follow_young(reading, words);
    bool is_unsettled = follows || packing->points_into & (1 << FROM_SPACE | 1 << UNLISTED);
    page->unsettled = is_unsettled ? page->unsettled | bit : page->unsettled & ~bit;
    return true;
}

static bool has_collected(struct reading *reading) {
    u64 now[COLLECTION_WORDS] = {0};
    if (reading->collections_address && !reading->has_collected) {
        read_aside(&reading->aside, reading->collections_address, now, sizeof now);
        reading->has_collected =
            (u32)now[0] != reading->activity || now[COLLECTION_WORDS - 1] != reading->counts;
    }
    return reading->has_collected;
}

/* Reads a page's blocks from `first` up to the address `end`, after which all counts as zeros.
 * Returns whether the last block changed. After a collection it keeps nothing more. */
static bool read_blocks(struct reading *reading, struct page *page, u32 first, u64 end) {
    struct remote *remote = &reading->remote;
    struct packing packing = {.kept_words = reading->copy->kept_words};
    u64 at = page->address + first * BLOCK_BYTES,
        stop = (end + BLOCK_BYTES - 1) & -(u64)BLOCK_BYTES;
    bool has_changed = false;
    forget_window(remote);
    while (at < stop) {
        read_window(remote, at, stop);
        if (has_collected(reading))
            return false;
        if (remote->window_end < at + BLOCK_BYTES) {
            reading->swapped_blocks += !!(page_entry(remote, at) & PAGE_SWAPPED);
            drop_block(reading->copy, page, block_in_page(at));
            has_changed = false;
            at += BLOCK_BYTES;
            continue;
        }
        if (remote->window_end > end)
            memset(remote->window + (end - at), 0, remote->window_end - end);
        if (reading->moves.targets.used)
            apply_moves(&reading->moves, at, (u64 *)remote->window, (remote->window_end - at) / 8);
        for (const u8 *bytes = remote->window; at + BLOCK_BYTES <= remote->window_end;
             at += BLOCK_BYTES, bytes += BLOCK_BYTES)
            has_changed =
                update_block(reading, page, block_in_page(at), (const u64 *)bytes, &packing);
    }
    return has_changed;
}

/* A new object may go on into the next block, and so may either end of a queue. So the block after
 * one that changed is read too, even on the next page of a large array. */
static void read_wanted_of(struct reading *reading, struct page *page) {
    while (page->wanted) {
        u32 first = __builtin_ctzll(page->wanted), end = first;
        u64 blocks = 0;
        while (end < PAGE_BLOCKS && page->wanted >> end & 1)
            blocks |= 1ull << end++;
        page->wanted &= ~blocks;
        bool has_changed = read_blocks(reading, page, first, page->address + end * BLOCK_BYTES);
        if (reading->has_collected) {
            page->wanted |= blocks;
            return;
        }
        if (!has_changed)
            continue;
        struct page *next = page_at(reading->copy, page->address + end * BLOCK_BYTES);
        if (next == page || (next && next->blocks[0]))
            want(reading, next, 1ull << end % PAGE_BLOCKS);
    }
}

/* What an array has lost in one place it may have gained in another that had seemed to be still. */
static void want_all_after_losses(struct reading *reading, struct page *first) {
    if (first->losses <= first->page_count * (PAGE_WORDS / 512))
        return;
    first->losses = 0;
    for (u64 at = 0; at < first->page_count; at++) {
        struct page *page = page_at(reading->copy, first->address + at * PAGE_BYTES);
        if (page)
            want(reading, page, UINT64_MAX);
    }
}

/* Gets the blocks from `start`, where a young object begins, to `end`. What has been filled is
 * never read again, since the pointers in it would not be followed again. */
static void read_young_blocks(struct reading *reading, struct page *page, u64 start, u64 end) {
    struct remote *remote = &reading->remote;
    end = least(end, page->address + PAGE_BYTES);
    for (u64 at = start & -(u64)BLOCK_BYTES; at < end; at += BLOCK_BYTES) {
        u32 block = block_in_page(at);
        u64 filled = page->blocks[block] ? page->filled_bytes[block] : 0,
            place = young_place(page, at);
        if (filled && (filled == BLOCK_BYTES || at + filled > start))
            continue;
        forget_window(remote);
        read_window(remote, at, at + BLOCK_BYTES);
        if (!in_window(remote, at, BLOCK_BYTES))
            return;
        struct packing packing = {.kept_words = reading->copy->kept_words};
        read_words(reading->copy, at, filled / 8, (u64 *)remote->window);
        pack_block(reading->copy, page, block, (const u64 *)remote->window, &packing, find_new_page,
                   reading);
        u64 below_top =
            reading->young_top > place ? least(reading->young_top - place, BLOCK_BYTES) : 0;
        page->filled_bytes[block] = below_top > filled ? below_top : filled;
    }
}

static void note_filled(struct page *page, u64 start, u64 end) {
    for (u64 at = start & -(u64)BLOCK_BYTES; at < end; at += BLOCK_BYTES)
        if (page->filled_bytes[block_in_page(at)] < least(end - at, BLOCK_BYTES))
            page->filled_bytes[block_in_page(at)] = least(end - at, BLOCK_BYTES);
}

/* Forgets the young generation, whose objects have moved. */
static void set_young(struct reading *reading, const u64 *addresses, u32 count, u32 to_count) {
    struct copy *copy = reading->copy;
    for (u64 at = 0; at < reading->to_space.count; at++) {
        struct page *page = ITEM(reading->to_space, struct page *, at);
        if (page->kind == TO_SPACE) {
            drop_page(copy, page);
            page->kind = FROM_SPACE;
        }
    }
    reading->to_space.count = reading->young_queue.count = reading->young_top = 0;
    for (u32 at = 0; at < count; at++) {
        struct page *page = add_page(copy, addresses[at]);
        if (page->kind != FROM_SPACE)
            drop_page(copy, page);
        page->kind = at < to_count ? TO_SPACE : FROM_SPACE;
        page->turn = at;
        if (at < to_count) {
            memset(page->marks, 0, sizeof page->marks);
            APPEND(&copy->store, &reading->to_space, struct page *) = page;
        }
    }
    memset(reading->absent_pages, 0, sizeof reading->absent_pages);
}

/* Of the blocks that settling did not read, those that are no longer as the copy has them. */
static u64 changed_blocks(struct reading *reading, const struct page *page, u64 end) {
    struct remote *remote = &reading->remote;
    u64 changed = 0;
    forget_window(remote);
    for (u64 at = page->address; at < end; at += BLOCK_BYTES) {
        u32 block = block_in_page(at);
        if (page->unsettled >> block & 1)
            continue;
        if (!in_window(remote, at, BLOCK_BYTES))
            read_window(remote, at, (end + BLOCK_BYTES - 1) & -(u64)BLOCK_BYTES);
        bool is_there = in_window(remote, at, BLOCK_BYTES);
        u8 *bytes = remote->window + (at - remote->window_start);
        if (is_there && end - at < BLOCK_BYTES)
            memset(bytes + (end - at), 0, BLOCK_BYTES - (end - at));
        if (is_there != (page->blocks[block] != NULL) ||
            (is_there && hash_block((const u64 *)bytes) != page->hashes[block]))
            changed |= 1ull << block;
    }
    return changed;
}

static void clear_marks(struct copy *copy) {
    for (u64 number = 0; number < copy->pages.count; number++)
        memset(page_numbered(copy, number)->marks, 0, sizeof page_numbered(copy, number)->marks);
}
