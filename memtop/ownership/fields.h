// Tells the pointer fields of structures from the stale words in their padding and spare room.
//
// The nearest holder wins a block, so one stale word would take most of a long chain from the
// variable that holds its head. A real field behaves alike in all structures of its kind, and a
// stale word does not. A kind is a C++ class, or else a size.
#pragma once
#include "pages.h"

enum { LARGEST_STRUCTURE_BYTES = 1024, MOST_SURVEYED = 1 << 18, SLOTS_PER_BLOCK = 4 };
// With fewer examples than this, only a class's plain pointer is believed.
enum { ENOUGH_EXAMPLES = 16, LARGEST_PLAIN_OFFSET = 16 };
// One size has structures of many types, so a field of one of them is in only a part of its blocks.
enum { USUAL_ONE_IN = 16 };
// malloc hands out a slightly larger block rather than leave a remainder that is too small to use.
enum { SPARE_WORDS = 2 };

// Asks the allocator whether a block begins at `address` now, whatever the listing said.
typedef bool remeasure_fn(void *context, u64 address, struct block *block);

// A count-min sketch. There is none before `survey_fields`.
struct fields {
    u32 *counts;
    u64 mask;
    const struct span *files;
    u64 file_count;
    remeasure_fn *remeasure;
    void *context;
    u8 stage; // the one whose words are judged
};

struct structure {
    u64 kind;
    bool has_class;
};

// A word of a structure, and where in which block it points.
struct pointer {
    struct structure source;
    u64 index, target_size, target_offset;
};

enum statistic { OF_KIND, OF_SIZE, PAST_THE_END, NOT_NULL, AT_OFFSET, INTO_SIZE };

static inline u64 key_of(enum statistic statistic, const struct pointer *pointer) {
    if (statistic == OF_SIZE) return mix(pointer->target_size, OF_SIZE);
    u64 detail = statistic;
    if (statistic >= PAST_THE_END) detail |= pointer->index << 4;
    if (statistic >= AT_OFFSET) detail |= least(pointer->target_offset, 0xffff) << 16;
    if (statistic == INTO_SIZE) detail |= pointer->target_size << 32;
    return mix(pointer->source.kind, detail);
}

static inline void count_one(struct fields *fields, enum statistic statistic, const struct pointer *pointer) {
    u64 key = key_of(statistic, pointer);
    u32 *one = &fields->counts[key & fields->mask], *other = &fields->counts[key >> 32 & fields->mask];
    // Raising only the lower of the two keeps a rare key from inheriting its neighbours' counts.
    u32 count = least(*one, *other) + 1;
    if (*one < count) *one = count;
    if (*other < count) *other = count;
}

static inline u64 count_of(const struct fields *fields, enum statistic statistic, const struct pointer *pointer) {
    u64 key = key_of(statistic, pointer);
    return least(fields->counts[key & fields->mask], fields->counts[key >> 32 & fields->mask]);
}

static inline struct structure structure_of(const struct fields *fields, u64 size, u64 first_word) {
    bool has_class = first_word % 8 == 0 && span_at(fields->files, fields->file_count, first_word);
    return (struct structure){has_class ? first_word : size, has_class};
}

// A field that is rebound all the time, as the head of a chain is, points to a block that is newer
// than the listing. Asking is slow, and matters only while one example can outweigh the others.
static bool find_target(struct fields *fields, const struct space *space, const struct pointer *pointer,
                        u64 word, struct block *target) {
    if (!may_point_in(space, word)) return false;
    bool is_listed = find_block(space, word, target);
    bool is_decisive = pointer->source.has_class && count_of(fields, NOT_NULL, pointer) <= ENOUGH_EXAMPLES;
    if (!is_decisive || word % 16 || (is_listed && word == target->start)) return is_listed;
    return fields->remeasure(fields->context, word, target) || is_listed;
}

static void survey_block(struct fields *fields, struct pages *pages, const struct block *block) {
    count_one(fields, OF_SIZE, &(struct pointer){.target_size = block->size});
    u64 offset = block->start % PAGE_BYTES;
    if (block->size > LARGEST_STRUCTURE_BYTES || offset + block->size > PAGE_BYTES) return;
    const u64 *page = page_at(pages, block->start - offset, false);
    if (!page) return;
    u64 words[LARGEST_STRUCTURE_BYTES / 8]; // finding a target may read other pages
    memcpy(words, page + offset / 8, block->size);
    struct pointer pointer = {.source = structure_of(fields, block->size, words[0])};
    count_one(fields, OF_KIND, &pointer);
    for (; pointer.index < block->size / 8; pointer.index++) {
        u64 word = words[pointer.index];
        struct block target;
        if (!word) continue;
        count_one(fields, NOT_NULL, &pointer);
        if (!find_target(fields, pages->space, &pointer, word, &target)) continue;
        pointer.target_size = target.size, pointer.target_offset = word - target.start;
        count_one(fields, AT_OFFSET, &pointer);
        count_one(fields, INTO_SIZE, &pointer);
    }
    for (; pointer.source.has_class && pointer.index < block->size / 8 + SPARE_WORDS; pointer.index++)
        count_one(fields, PAST_THE_END, &pointer);
}

static u64 native_blocks_in(const struct area *area) {
    u64 count = 0;
    for (u64 index = 0; area->planes[FIRST] && index < PLANE_WORDS; index++)
        if (area->sources[index * PAGES / PLANE_WORDS]) count += __builtin_popcountll(area->planes[FIRST][index]);
    return count;
}

// Reads the allocators' small blocks, or of very many those in some of the areas.
static void survey_fields(struct fields *fields, struct pages *pages) {
    const struct space *space = pages->space;
    u64 total = 0, slots = 1 << 16;
    for (u64 at = 0; at < space->areas.count; at++) total += native_blocks_in(space->areas.at[at]);
    while (slots < SLOTS_PER_BLOCK * least(total, MOST_SURVEYED)) slots *= 2;
    if (!(fields->counts = zeroed(space->memory, slots * sizeof *fields->counts))) return;
    fields->mask = slots - 1;
    for (u64 at = 0; at < space->areas.count; at++) {
        const struct area *area = space->areas.at[at];
        if (!area->planes[FIRST] || mix(area->start, 0) % (total + 1) > MOST_SURVEYED) continue;
        for (u64 index = 0; index < PLANE_WORDS; index++) {
            if (!area->sources[index * PAGES / PLANE_WORDS]) continue;
            for (u64 bits = area->planes[FIRST][index]; bits; bits &= bits - 1) {
                struct block block;
                if (find_block(space, area->start + 512 * index + 8 * __builtin_ctzll(bits), &block))
                    survey_block(fields, pages, &block);
            }
        }
    }
}

// Whether enough objects of its class were seen to say that one of its words is no field.
static inline bool is_common_class(const struct fields *fields, struct structure structure) {
    return structure.has_class &&
           count_of(fields, OF_KIND, &(struct pointer){.source = structure}) >= ENOUGH_EXAMPLES;
}

// Either the word is null or points to the same place in a block in most structures of its kind,
// or a good part of the blocks at either end have this very link.
static inline bool is_field(const struct fields *fields, const struct pointer *pointer) {
    if (pointer->source.has_class && 4 * count_of(fields, PAST_THE_END, pointer) > count_of(fields, OF_KIND, pointer))
        return false;
    u64 alike = count_of(fields, AT_OFFSET, pointer);
    bool is_plain = pointer->source.has_class && pointer->target_offset <= LARGEST_PLAIN_OFFSET;
    if ((is_plain || alike >= ENOUGH_EXAMPLES) && 4 * alike >= 3 * count_of(fields, NOT_NULL, pointer))
        return true;
    for (int spare = 0; spare < (pointer->source.has_class ? 2 : 4); spare++) {
        struct pointer usual = *pointer;
        usual.target_size -= spare % 2 * 8 * SPARE_WORDS;
        usual.source.kind -= spare / 2 * 8 * SPARE_WORDS;
        u64 same = count_of(fields, INTO_SIZE, &usual);
        if (same >= ENOUGH_EXAMPLES &&
            USUAL_ONE_IN * same >= least(count_of(fields, OF_KIND, &usual), count_of(fields, OF_SIZE, &usual)))
            return true;
    }
    return false;
}
