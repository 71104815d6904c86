// Passes a walk's blocks on to a listing, and finds among them those in a thread's cache, which
// are free but look in use to their neighbours.
#include <stdlib.h>

#include "allocators/listing.h"
#include "chunks.h"

enum { SMALL_BINS = 64, LONGEST_LIST = 1 << 16 };

// Mirrored in listing.py.
struct cache_search {
    struct visitor listing;
    struct image image;
    uint64_t *cached, count, capacity;
    uint64_t key; // the second word of a cached block
};

// A thread's cache is itself a block: a counter for each bin, then the head of each bin's list.
// Counters grew to two bytes in 2.30, and 2.42 added twelve bins and made them count down.
static const struct layout {
    uint64_t chunk_size, counter_bytes, bins;
} layouts[] = {{0x250, 1, 64}, {0x290, 2, 64}, {0x300, 2, 76}};

static bool read_resident(const struct image *image, uint64_t address, void *into, uint64_t size) {
    uint64_t entries[2] = {0}, first = address >> image->page_shift;
    uint64_t count = ((address + size - 1) >> image->page_shift) - first + 1;
    return count <= 2 && image_page_entries(image, first, entries, count) == count &&
           entries[0] & entries[count - 1] & PAGE_PRESENT &&
           image_read(image, address, into, size) == size;
}

// Reads a block's size, link and key.
static bool is_in_bin(const struct image *image, uint64_t block, uint64_t bin, uint64_t words[3]) {
    return block && block % 16 == 0 && read_resident(image, block - 8, words, 24) &&
           chunk_size(words[0]) == MIN_CHUNK + 16 * bin;
}

static void follow_bin(struct cache_search *search, uint64_t block, uint64_t bin, uint64_t most) {
    uint64_t words[3], key = 0;
    for (uint64_t found = 0; found < most && is_in_bin(&search->image, block, bin, words); found++) {
        // Taking a block from the cache clears its key, so a torn list ends here.
        if (!words[2] || (found && words[2] != key) || search->count == search->capacity) return;
        search->key = key = words[2];
        search->cached[search->count++] = block;
        // Links are masked with their own address from 2.32 on.
        uint64_t unmasked = words[1] ^ block >> 12;
        block = is_in_bin(&search->image, unmasked, bin, (uint64_t[3]){0}) ? unmasked : words[1];
    }
}

static void examine(struct cache_search *search, uint64_t address, const struct layout *layout) {
    uint8_t bytes[0x300];
    uint64_t heads_at = layout->counter_bytes * layout->bins, counters[SMALL_BINS] = {0}, words[3];
    if (!read_resident(&search->image, address, bytes, heads_at + 8 * layout->bins)) return;
    int mismatches = 0, matches = 0;
    bool counts_up = layout->bins == SMALL_BINS;
    for (uint64_t bin = 0; bin < SMALL_BINS && mismatches <= matches + 2; bin++) {
        uint64_t head = word_at(bytes + heads_at, bin);
        memcpy(&counters[bin], bytes + layout->counter_bytes * bin, layout->counter_bytes);
        if (counts_up && !head != !counters[bin]) mismatches++;
        else if (head) *(is_in_bin(&search->image, head, bin, words) ? &matches : &mismatches) += 1;
    }
    // The thread may be using the cache right now, so a few bins may not add up.
    if (mismatches > matches / 4) return;
    for (uint64_t bin = 0; bin < SMALL_BINS; bin++)
        follow_bin(search, word_at(bytes + heads_at, bin), bin, counts_up ? counters[bin] : LONGEST_LIST);
}

// Counters are small unless a tunable raises their limit, and text or pointers are not.
static bool begins_with_counters(const uint8_t *head, uint64_t size, const struct layout *layout) {
    for (uint64_t at = layout->counter_bytes - 1; at < size; at += layout->counter_bytes)
        if (head[at] >= (layout->counter_bytes == 1 ? 128 : 16)) return false;
    return true;
}

// Implements `visit_fn`.
void visit_for_listing(void *context, uint64_t address, uint64_t size, uint64_t resident,
                       const uint8_t *head, uint64_t head_size) {
    struct cache_search *search = context;
    for (uint64_t at = 0; at < sizeof layouts / sizeof *layouts; at++)
        if (size == layouts[at].chunk_size && begins_with_counters(head, head_size, &layouts[at]))
            examine(search, address, &layouts[at]);
    // A block may use the first word of the next header. One with its own mapping has none.
    bool may_be_mapped = (address - HEADER_BYTES) % 4096 == 0 && size % 4096 == 0;
    uint64_t size_word = 0;
    if (may_be_mapped) read_resident(&search->image, address - 8, &size_word, 8);
    search->listing.visit(search->listing.context, address,
                          size - (size_word & IS_MMAPPED ? HEADER_BYTES : 8), resident, head, head_size);
}

// Node and many Pythons are loaded at this address, so a larger size may really be a pointer. A block
// of such a size is left to the next listing.
enum { LOWEST_POINTER = 4 << 20 };

// Implements `measure_fn`. The context is the key of cached blocks.
uint64_t measure_chunk(uint64_t key, read_fn *read, void *reader, uint64_t address) {
    uint64_t words[3], next_size_word;
    if (address % 16 || !read(reader, address - 8, words, sizeof words)) return 0;
    uint64_t size = chunk_size(words[0]);
    if (size < MIN_CHUNK || size % 16 || size >= LOWEST_POINTER || words[0] & IS_MMAPPED ||
        (key && words[2] == key) || !read(reader, address + size - 8, &next_size_word, 8))
        return 0;
    uint64_t next_size = chunk_size(next_size_word);
    bool is_next_a_chunk = next_size >= HEADER_BYTES && next_size % 16 == 0 && !(next_size >> 36);
    return is_next_a_chunk && next_size_word & PREV_IN_USE ? size - 8 : 0;
}
