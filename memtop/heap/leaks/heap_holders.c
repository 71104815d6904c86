/* Gives every object one holder, and groups the objects that are held in the same way.
 *
 * A group stands for a path such as `cache > [any] > rows`, so it can be recognised in another
 * snapshot without object ids. holders.py explains the method. */
#include "heap/leaks/groups.h"

struct tree {
    u32 *order;       /* the nodes reached, each after its holder */
    u32 *parent;      /* by position: the holder's position, or NONE for a seed */
    u32 *parent_edge; /* by position: the holder's edge, or the seed's number */
    u32 reached, before_noise;
};

struct walk {
    struct graph graph;
    u8 *roles;
    struct tree tree;
    /* Noise nodes are queued at the far end of the tree's arrays until the rest is walked. */
    u32 first_deferred;
    bool enters_blocks;
};

static inline void put(struct walk *walk, u32 position, u32 node, u32 parent, u32 parent_edge) {
    walk->tree.order[position] = node;
    walk->tree.parent[position] = parent;
    walk->tree.parent_edge[position] = parent_edge;
}

static inline void expand(struct walk *walk, u32 position, bool defers_noise) {
    const struct graph *graph = &walk->graph;
    if (position + 2 * LOOK_AHEAD < walk->tree.reached) {
        __builtin_prefetch(&graph->first_edge[walk->tree.order[position + 2 * LOOK_AHEAD]]);
        u32 coming = graph->first_edge[walk->tree.order[position + LOOK_AHEAD]];
        __builtin_prefetch(&graph->edge_to[coming]);
        __builtin_prefetch(&graph->edge_type[coming]);
    }
    FOR_EACH_EDGE(edge, graph, walk->tree.order[position]) {
        u32 target = graph->edge_to[edge];
        u8 role = walk->roles[target], type = graph->edge_type[edge];
        if (role & REACHED || type == EDGE_WEAK || (type == EDGE_WEAKMAP_TABLE && defers_noise))
            continue;
        if (role == BLOCK && !walk->enters_blocks)
            continue;
        walk->roles[target] = role | REACHED;
        bool waits = role == NOISE && defers_noise;
        put(walk, waits ? --walk->first_deferred : walk->tree.reached++, target, position, edge);
    }
}

/* Breadth first. Seed i joins at level starts[i], which ascend, or when the queue is empty.
 * A reserved seed can be entered no other way; any other is dropped if it was reached before.
 * References into blocks are only inferred, so blocks wait until the seeds that start before
 * `blocks_from` have reached all that they can, and are then entered from all objects at once. */
void heap_walk_holders(const struct graph *graph, u8 *roles, const u32 *seeds, const u64 *starts,
                       const u8 *is_reserved, u32 seed_count, u64 blocks_from,
                       struct tree *result) {
    struct walk walk = {*graph, roles, *result, graph->node_count, !blocks_from};
    struct tree *tree = &walk.tree;
    for (u32 seed = 0; seed < seed_count; seed++)
        roles[seeds[seed]] |= is_reserved[seed] ? REACHED : 0;
    u32 position = 0, seed = 0;
    for (u64 level = 0;; level++) {
        if (position == tree->reached) {
            if (!walk.enters_blocks && (seed == seed_count || starts[seed] >= blocks_from))
                walk.enters_blocks = true, position = 0;
            else if (seed == seed_count)
                break;
            else if (starts[seed] > level)
                level = starts[seed];
        }
        for (; seed < seed_count && starts[seed] <= level; seed++) {
            if (is_reserved[seed] || !(roles[seeds[seed]] & REACHED))
                put(&walk, tree->reached++, seeds[seed], NONE, seed);
            roles[seeds[seed]] |= REACHED;
        }
        for (u32 level_end = tree->reached; position < level_end; position++)
            expand(&walk, position, true);
    }
    tree->before_noise = tree->reached;
    for (u32 from = walk.first_deferred; from < graph->node_count; from++)
        put(&walk, tree->reached++, tree->order[from], tree->parent[from], tree->parent_edge[from]);
    if (!(roles[ROOT] & REACHED))
        put(&walk, tree->reached++, ROOT, NONE, NONE);
    roles[ROOT] |= REACHED;
    for (; position < tree->reached; position++)
        expand(&walk, position, false);
    *result = *tree;
}

struct grouping {
    struct group *groups;
    u32 count, capacity;
    struct numbering by_step;
};

/* The group that `step` leads to. When there is no room for more, its parent takes the bytes. */
static inline u32 group_for(struct grouping *grouping, struct group *step) {
    struct group *groups = grouping->groups;
    u64 key = mix(step->label + step->parent, step->kind);
    if (grouping->count == grouping->capacity) {
        u32 known = find_slot(&grouping->by_step, key)->number_plus_one;
        return known ? known - 1 : step->parent;
    }
    struct slot *slot = claim_slot(&grouping->by_step, key);
    if (!slot)
        return NONE;
    if (!slot->number_plus_one) {
        slot->number_plus_one = add_step(groups, &grouping->count, step) + 1;
    }
    return slot->number_plus_one - 1;
}

static inline u32 degree(const struct graph *graph, u32 node) {
    return graph->first_edge[node + 1] - graph->first_edge[node];
}

/* Names the edge that holds a node. Indexes, slots and keys all become ANY. */
static inline void label_step(const struct graph *graph, u32 holder, bool holder_is_seed, u32 edge,
                              struct group *step) {
    u8 type = graph->edge_type[edge];
    u32 name = graph->edge_name[edge];
    if (type == EDGE_WEAKMAP_KEY) {
        step->label = type;
    } else if (is_numbered(type) || graph->string_flags[name] & STARTS_WITH_DIGIT ||
               (type == EDGE_PROPERTY && !holder_is_seed && degree(graph, holder) > MOST_FIELDS)) {
        step->flags = ANY;
    } else {
        step->label = graph->string_hash[name];
        step->flags = type == EDGE_PROPERTY ? NAMED | PROPERTY : type == EDGE_CONTEXT ? NAMED : 0;
    }
}

PREFETCHER prefetch_position(const struct graph *graph, const struct tree *tree, const u8 *roles,
                             const u32 *node_kind, u32 position) {
    if (position >= tree->reached || tree->parent[position] == NONE)
        return;
    __builtin_prefetch(&roles[tree->order[position]]);
    __builtin_prefetch(&node_kind[tree->order[position]]);
    __builtin_prefetch(&graph->self_size[tree->order[position]]);
    __builtin_prefetch(&graph->first_edge[tree->order[position]]);
    __builtin_prefetch(&graph->first_edge[tree->order[tree->parent[position]]]);
    __builtin_prefetch(&graph->edge_type[tree->parent_edge[position]]);
    __builtin_prefetch(&graph->edge_name[tree->parent_edge[position]]);
}

/* Fills `groups`, zeroed, of which the first is the parent of the seeds, and returns their count.
 * By position in the tree, `group_at` gets each node's group and `is_member` whether it counts. */
i64 heap_group_holders(const struct graph *shared, const struct tree *tree, const u8 *roles,
                       const u32 *node_kind, const u64 *kind_hash, const u64 *seed_hash,
                       struct group *groups, u32 capacity, u32 *group_at, u8 *is_member) {
    const struct graph graph = *shared;
    struct grouping grouping = {groups, 1, capacity, {0}};
    if (!grow_numbering(&grouping.by_step))
        return OUT_OF_MEMORY;
    for (u32 position = 0; position < tree->before_noise; position++) {
        u32 node = tree->order[position], parent = tree->parent[position];
        u32 parent_edge = tree->parent_edge[position];
        struct group step = {.kind = kind_hash[node_kind[node]], .example = position};
        bool is_part = false, is_block = roles[node] == (BLOCK | REACHED);
        prefetch_position(&graph, tree, roles, node_kind, position + 2 * LOOK_AHEAD);
        if (parent == NONE) {
            step.kind = seed_hash[parent_edge];
        } else {
            u32 holder = tree->order[parent];
            u8 role = roles[node] & ~REACHED;
            step.parent = group_at[parent];
            label_step(&graph, holder, tree->parent[parent] == NONE, parent_edge, &step);
            is_part = role == PART ? !(step.flags & NAMED) : roles[holder] == (TEXT | REACHED);
            /* A root outside the language has no object to count, so each of its blocks is an
             * item, however it is reached. */
            bool follows_item = is_member[parent] && roles[holder] == (BLOCK | REACHED);
            if (is_block && (follows_item || graph.node_type[holder] == NODE_SYNTHETIC)) {
                step.parent = follows_item ? groups[step.parent].parent : step.parent;
                step.label = 0, step.flags = ANY;
            } else {
                is_part |= is_block;
            }
            /* The runtime chooses the slots inside a part, so they must not split a group. */
            if (!is_member[parent] && !(step.flags & NAMED))
                step.label = 0, step.flags = ANY;
        }
        u32 group = is_part ? step.parent : group_for(&grouping, &step);
        if (group == NONE) {
            free(grouping.by_step.slots);
            return OUT_OF_MEMORY;
        }
        is_part |= group == step.parent && !(groups[group].flags & RECURSIVE);
        group_at[position] = group;
        is_member[position] = !is_part;
        groups[group].count += !is_part;
        groups[group].bytes += graph.self_size[node];
        if (is_block)
            groups[group].native_bytes += graph.self_size[node];
        else
            *(is_part ? &groups[group].part_references : &groups[group].references) +=
                degree(&graph, node);
    }
    for (u32 position = tree->before_noise; position < tree->reached; position++) {
        group_at[position] = tree->parent[position] == NONE ? 0 : group_at[tree->parent[position]];
        is_member[position] = false;
        /* The runtime's own blocks include those of garbage, so they come and go by megabytes. */
        u32 node = tree->order[position];
        if (roles[node] != (BLOCK | REACHED))
            groups[group_at[position]].noise_bytes += graph.self_size[node];
    }
    free(grouping.by_step.slots);
    return grouping.count;
}

/* Hashes each path down a tree whose parents come first, starting afresh at each anchor. */
void heap_path_hashes(const u32 *parents, const u64 *steps, const u8 *is_anchor, u32 count,
                      u64 *hashes) {
    for (u32 at = 0; at < count; at++)
        hashes[at] = mix(at && !is_anchor[at] ? hashes[parents[at]] : 0, steps[at]);
}

/* Gives each item of such a tree that has NONE the value of its nearest ancestor. */
void heap_inherit(const u32 *parents, u32 count, u32 *values) {
    for (u32 at = 1; at < count; at++)
        if (values[at] == NONE)
            values[at] = values[parents[at]];
}

/* Adds each item's value to those of its ancestors. */
void heap_accumulate(const u32 *parents, u32 count, i64 *values) {
    for (u32 at = count - 1; at > 0; at--)
        values[parents[at]] += values[at];
}

/* Counts in references[a * suspect_count + b] the nodes of suspect b that suspect a points at.
 * `suspects` is by node, with 0 for none. Only nodes that `counts` marks are counted. */
int heap_count_cross_references(const struct graph *graph, const u8 *suspects, const u8 *counts,
                         u32 suspect_count, u32 *references) {
    /* For each suspect, a bit for each node that it has counted. */
    const u64 row_bytes = graph->node_count / 8 + 1;
    u8 *counted_for = allocate(suspect_count, row_bytes);
    if (!counted_for)
        return OUT_OF_MEMORY;
    for (u32 node = 0; node < graph->node_count; node++) {
        const u8 suspect = suspects[node];
        if (!suspect)
            continue;
        u8 *counted = &counted_for[suspect * row_bytes];
        FOR_EACH_EDGE(edge, graph, node) {
            u32 target = graph->edge_to[edge];
            u8 other = suspects[target], bit = 1 << target % 8;
            /* Tested together, since the CPU cannot predict them one by one. */
            if (!((other != 0) & (other != suspect) & counts[target]) ||
                graph->edge_type[edge] == EDGE_WEAK || counted[target / 8] & bit)
                continue;
            counted[target / 8] |= bit;
            references[suspect * suspect_count + other]++;
        }
    }
    free(counted_for);
    return 0;
}
