// SPDX-License-Identifier: MIT
#include "base/list.h"

#include <stdlib.h>

void list_free(struct list *head)
{
	for (struct list *node = head->next, *next; node != head; node = next) {
		next = node->next;
		free(node);
	}
	list_init(head);
}

/* NOLINTNEXTLINE(misc-no-recursion): a merge sort */
void list_sort(struct list *head, ptrdiff_t distance)
{
	struct list half, *node, *near = NULL;

	if (head->next == head->prev)
		return;
	list_init(&half);
	for (node = head->next; node != head && node->next != head; node = node->next)
		list_move_tail(node->next, &half);
	list_sort(head, distance);
	list_sort(&half, distance);
	for (; (node = half.next) != &half; near = node)
		list_move_tail(node, list_place(head, near, distance, list_key(node, distance)));
}
