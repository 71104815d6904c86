// Holds or loses blocks in the way that each line of its input names: WAY COUNT SIZE.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

struct record {
    struct record *next;
};

static struct record *volatile records;
static void **volatile table;
static __thread struct record *volatile of_this_thread;
static size_t count, size, table_length;
static char way[32];
static int done[2];

static __attribute__((noinline)) void *filled(size_t bytes) {
    void *block = malloc(bytes);
    memset(block, 'x', bytes);
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

static struct record *chain(struct record *head, size_t length, size_t bytes) {
    for (size_t i = 0; i < length; i++) {
        struct record *record = filled(bytes);
        record->next = head;
        head = record;
    }
    return head;
}

static void release(struct record *head) {
    for (struct record *next; head; head = next) {
        next = head->next;
        free(head);
    }
}

__attribute__((noinline)) void lose_records(void) {
    for (size_t i = 0; i < count; i++) filled(size);
}

// The only way to the chain is through a block that is replaced all the time.
static struct record *volatile *volatile handle;
static void *rebind(void *unused) {
    for (void *earlier[64] = {0}, **slot = earlier;; slot = slot == earlier + 63 ? earlier : slot + 1) {
        struct record **fresh = filled(200 + rand() % 800);
        *fresh = *handle;
        void *old = (void *)handle;
        handle = fresh;
        usleep(100);
        *(struct record *volatile *)old = NULL;
        free(*slot);
        *slot = old;
    }
    return unused;
}

// Each chain is short, as only a register leads to it, and a running thread's cannot be read.
static void *churn(void *unused) {
    for (;; usleep(2000))
        for (int i = 0; i < 10; i++) release(chain(NULL, 500, 100));
    return unused;
}

static void *in_thread(void *unused) {
    struct record *volatile local = NULL;
    if (!strcmp(way, "stack")) local = chain(NULL, count, size);
    if (!strcmp(way, "thread-tls")) of_this_thread = chain(NULL, count, size);
    if (!strcmp(way, "thread-global")) records = chain(records, count, size);
    if (!strcmp(way, "thread-lose")) lose_records();
    if (!strcmp(way, "thread-free"))
        for (size_t bytes = 24; bytes < 1000; bytes += 16) release(chain(NULL, count, bytes));
    if (write(done[1], "", 1) == 1) pause();
    return local ? unused : NULL;
}

static __attribute__((noinline)) void act(void) {
    pthread_t thread;
    if (!strcmp(way, "global")) records = chain(records, count, size);
    else if (!strcmp(way, "lose")) lose_records();
    else if (!strcmp(way, "tls")) of_this_thread = chain(of_this_thread, count, size);
    else if (!strcmp(way, "free")) release(chain(NULL, count, size));
    else if (!strcmp(way, "churn")) pthread_create(&thread, NULL, churn, NULL);
    else if (!strcmp(way, "table") || !strcmp(way, "interior")) {
        table = realloc(table, (table_length + count) * sizeof *table);
        for (size_t i = 0; i < count; i++)
            table[table_length++] = (char *)filled(size) + (way[0] == 'i' ? size / 2 + 1 : 0);
    } else if (!strcmp(way, "tagged")) {
        table = realloc(table, (table_length + count) * sizeof *table);
        for (size_t i = 0; i < count; i++)
            table[table_length++] = (void *)((uintptr_t)filled(size) | 0xabcdull << 48);
    } else if (!strcmp(way, "last-word")) {
        for (size_t i = 0; i < count; i++) {
            struct record *link = (struct record *)((char *)filled(size) + size) - 1;
            link->next = records;
            records = link;
        }
    } else if (!strcmp(way, "stale")) {
        // A pointer into freed memory, after a word that passes for a size up to the last record.
        size_t *freed = filled(60000);
        records = chain(records, count, size);
        table = (void **)(freed + 100);
        ((volatile size_t *)freed)[99] = (char *)records - (char *)table;
        free(freed);
    } else if (!strcmp(way, "untouched")) {
        table = realloc(table, (table_length + 1) * sizeof *table);
        table[table_length++] = malloc(size);
    } else if (!strcmp(way, "mapping") || !strcmp(way, "sbrk")) {
        void **slots = way[0] == 's' ? sbrk(1 << 20)
                                     : mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (size_t i = 0; i < count; i++) slots[100 + i] = filled(size);
    } else if (!strcmp(way, "epoll")) {
        struct epoll_event event = {EPOLLIN, {.ptr = chain(NULL, count, size)}};
        epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, eventfd(0, 0), &event);
    } else if (!strcmp(way, "library")) {
        for (size_t i = 0; i < count; i++) {
            char name[32];
            sprintf(name, "V%zu", table_length++);
            char *value = filled(size);
            value[size - 1] = 0;
            setenv(name, value, 1);
            free(value);
        }
    } else if (!strcmp(way, "rebind")) {
        handle = filled(200);
        *handle = chain(NULL, count, size);
        pthread_create(&thread, NULL, rebind, NULL);
    } else {
        pthread_create(&thread, NULL, in_thread, NULL);
        if (read(done[0], way, 1) != 1) exit(1);
    }
}

// Stale pointers in dead frames would pass for holders.
static __attribute__((noinline)) void wipe_stack(void) {
    char dead[32768];
    memset(dead, 0, sizeof dead);
    __asm__ volatile("" : : "r"(dead) : "memory");
}

int main(void) {
    if (pipe(done)) return 1;
    for (;;) {
        wipe_stack();
        puts("ready");
        fflush(stdout);
        if (scanf("%31s %zu %zu", way, &count, &size) != 3) return 0;
        act();
    }
}
