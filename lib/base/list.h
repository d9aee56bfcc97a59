/* SPDX-License-Identifier: MIT */
/* Circular doubly linked lists. A node that is in no list points to itself. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include "base/macros.h"

struct list {
	struct list *next, *prev;
};

static inline void list_init(struct list *node)
{
	node->next = node;
	node->prev = node;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

/* Insert @node before @place. If that is the head, @node becomes the last entry. */
static inline void list_add_tail(struct list *node, struct list *place)
{
	node->next = place;
	node->prev = place->prev;
	place->prev->next = node;
	place->prev = node;
}

/* Does nothing to a node that is in no list. */
static inline void list_del(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

static inline void list_move_tail(struct list *node, struct list *place)
{
	list_del(node);
	list_add_tail(node, place);
}

/* Move all entries of the list @from to the end of the list @head. */
static inline void list_splice_tail(struct list *from, struct list *head)
{
	if (list_empty(from))
		return;
	from->next->prev = head->prev;
	head->prev->next = from->next;
	from->prev->next = head;
	head->prev = from->prev;
	list_init(from);
}

/* The entry that holds @node, or NULL if @node is the head. */
static inline void *list_entry_at(const struct list *head, struct list *node, size_t offset)
{
	if (!node)
		__builtin_unreachable(); /* a ring has no NULL, which static analysis cannot see */
	return node == head ? NULL : (char *)node - offset;
}

#define list_distance(type, member, key) \
	((ptrdiff_t)offsetof(type, key) - (ptrdiff_t)offsetof(type, member))

static inline uint64_t list_key(const struct list *node, ptrdiff_t distance)
{
	return *(const uint64_t *)(const void *)((const char *)node + distance);
}

/*
 * The first node whose key is not below @key, or the head, in a list that is sorted by a key which
 * lies @distance from each node. Unless that is the head, the search starts at @near or the first.
 */
static inline struct list *list_place(struct list *head, struct list *near, ptrdiff_t distance,
				      uint64_t key)
{
	struct list *place;

	if (list_empty(head) || list_key(head->prev, distance) < key)
		return head;
	place = near ?: head->next;
	while (list_key(place, distance) < key)
		place = place->next;
	while (place->prev != head && list_key(place->prev, distance) >= key)
		place = place->prev;
	return place;
}

void list_sort(struct list *head, ptrdiff_t distance);

/* Free all entries, each of which begins with its node. */
void list_free(struct list *head);

#define list_first(head, type, member) \
	((type *)list_entry_at(head, (head)->next, offsetof(type, member)))
#define list_last(head, type, member) \
	((type *)list_entry_at(head, (head)->prev, offsetof(type, member)))
#define list_next(entry, head, member) \
	list_entry_at(head, (entry)->member.next, offsetof(typeof(*(entry)), member))

#define list_for_each_entry(entry, head, member)                            \
	for ((entry) = list_first(head, typeof(*(entry)), member); (entry); \
	     (entry) = list_next(entry, head, member))

/* The body may remove @entry, and no other. */
#define list_for_each_entry_safe(entry, following, head, member)   \
	for ((entry) = list_first(head, typeof(*(entry)), member); \
	     (entry) && ((following) = list_next(entry, head, member), 1); (entry) = (following))

#endif
