// SPDX-License-Identifier: MIT
#include "python/queue_blocks.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define SMALL_ORDER 15
#define SMALL_BYTES (1U << SMALL_ORDER)
#define WARM_BYTES (32 * MIB) /* of each order, or WARM_BLOCKS if that is more */
#define WARM_BLOCKS 4
#define ABANDONED UINT64_MAX /* as an owner, a seat that nobody has */

/* An item is a word, which is its length times QUEUE_KINDS plus its kind, and then its data. */
#define WORD sizeof(uint64_t)
#define LONG_DATA 64 /* where a long item's data starts in its block */

/* It describes a range of the file for good, and lies outside it, so that all its pages can go. */
struct queue_block {
	uint64_t offset, order; /* the range has 2 to that power of bytes */
	uint64_t backed; /* how many of those have memory */
	uint64_t owner; /* a seat, or 0 */
	uint64_t next; /* in the chain or among the free */
	uint64_t older; /* among all blocks, at a lower offset */
	uint64_t start, end; /* of its items */
};

static struct queue_block *find(struct queue_file *file, uint64_t block)
{
	if (block >= sizeof(struct queue_header))
		return queue_map(file, block, sizeof(struct queue_block));
	errno = EBADMSG;
	return NULL;
}

static struct queue_block *find_owned(struct queue_file *file, uint64_t block, uint64_t owner)
{
	struct queue_block *b = find(file, block);

	if (!b || load_once(&b->owner) == owner)
		return b;
	errno = EBADMSG;
	return NULL;
}

static unsigned int order_of(const struct queue_block *b)
{
	return (unsigned int)(load_once(&b->order) % QUEUE_ORDERS);
}

static int make_block(struct queue_file *file, unsigned int order, uint64_t *block)
{
	struct queue_header *header = file->header;
	uint64_t newest = load_once(&header->newest), offset;
	struct queue_block *b;
	int ret = 0;

	*block = newest ? newest + sizeof(*b) : sizeof(*header);
	if (!(*block % QUEUE_PAGE))
		ret = queue_extend(file, QUEUE_PAGE, block) ?:
							      queue_reserve(file, *block, QUEUE_PAGE);
	ret = ret ?: queue_extend(file, 1ULL << order, &offset);
	if (ret)
		return ret;
	b = find(file, *block);
	if (!b)
		return -errno;
	*b = (struct queue_block){ .offset = offset, .order = order, .older = newest };
	queue_set(file, &header->newest, *block);
	queue_set(file, &header->blocks, header->blocks + 1);
	return 0;
}

/* Take the first free block of @order, a warm one if there is any, or else a new one. */
static struct queue_block *allocate(struct queue_file *file, unsigned int order, uint64_t *block)
{
	struct queue_free *free = &file->header->free[order];
	uint64_t *list = free->warm ? &free->warm : &free->cold;
	struct queue_block *b;

	*block = load_once(list);
	if (!*block) {
		int ret = make_block(file, order, block);

		errno = -ret;
		return ret ? NULL : find(file, *block);
	}
	b = find_owned(file, *block, 0);
	if (!b)
		return NULL;
	queue_set(file, list, b->next);
	if (list == &free->warm)
		queue_set(file, &free->warm_count, free->warm_count - 1);
	return b;
}

static void add_warm(struct queue_file *file, uint64_t block, struct queue_block *b)
{
	unsigned int order = order_of(b);
	struct queue_free *free = &file->header->free[order];

	queue_set(file, &b->owner, 0);
	queue_set(file, &b->next, free->warm);
	queue_set(file, &free->warm, block);
	queue_set(file, &free->warm_count, free->warm_count + 1);
	fetch_or(&file->header->used_orders, 1ULL << order); /* a hint, which needs no undoing */
}

static int chain(struct queue_file *file, uint64_t block, struct queue_block *b, bool front)
{
	struct queue_header *header = file->header;
	uint64_t last = load_once(&header->last);
	struct queue_block *before = last ? find(file, last) : NULL;

	if (last && !before)
		return -errno;
	/* An empty queue keeps its small block. That must not stay among blocks with items. */
	if (before && !header->items) {
		add_warm(file, last, before);
		before = NULL;
	}
	queue_set(file, &b->owner, 0);
	queue_set(file, &b->next, before && front ? header->first : 0);
	if (!before || front)
		queue_set(file, &header->first, block);
	else
		queue_set(file, &before->next, block);
	if (!before || !front)
		queue_set(file, &header->last, block);
	return 0;
}

static struct queue_block *chain_small(struct queue_file *file, bool front)
{
	uint64_t block;
	struct queue_block *b = allocate(file, SMALL_ORDER, &block);
	int ret;

	if (!b)
		return NULL;
	ret = b->backed ? 0 : queue_reserve(file, b->offset, SMALL_BYTES);
	queue_set(file, &b->backed, SMALL_BYTES);
	queue_set(file, &b->start, 0);
	queue_set(file, &b->end, 0);
	ret = ret ?: chain(file, block, b, front);
	errno = -ret;
	return ret ? NULL : b;
}

static void gather(char *to, const struct queue_parts *parts)
{
	for (size_t i = 0; i < parts->count; i++)
		to = mempcpy(to, parts->part[i].iov_base, parts->part[i].iov_len);
}

int queue_push_short(struct queue_file *file, const struct queue_parts *parts, bool front)
{
	struct queue_header *header = file->header;
	uint64_t bytes = WORD + align_up(parts->bytes, WORD), *word;
	struct queue_block *b = header->last && !front ? find(file, header->last) : NULL;

	if (!b || b->order != SMALL_ORDER || b->end > SMALL_BYTES - bytes)
		b = chain_small(file, front);
	word = b ? queue_map(file, b->offset + b->end, bytes) : NULL;
	if (!word)
		return -errno;
	*word = QUEUE_KINDS * (uint64_t)parts->bytes + parts->kind;
	gather((char *)(word + 1), parts);
	queue_set(file, &b->end, b->end + bytes);
	queue_set(file, &header->items, header->items + 1);
	return 0;
}

int queue_borrow(struct queue_file *file, size_t bytes, struct queue_item *item)
{
	uint64_t end = LONG_DATA + (uint64_t)bytes;
	uint64_t order = max_u64(64 - (unsigned int)__builtin_clzll(end - 1), SMALL_ORDER + 1);
	struct queue_block *b;

	if (order >= QUEUE_ORDERS)
		return -ENOMEM;
	b = allocate(file, (unsigned int)order, &item->block);
	if (!b)
		return -errno;
	item->offset = b->offset + LONG_DATA;
	item->bytes = bytes;
	item->warm = b->backed >= end;
	item->data = queue_map(file, item->offset, bytes);
	if (!item->data)
		return -errno;
	queue_set(file, &b->owner, file->seat);
	return 0;
}

int queue_fill(const struct queue_file *file, const struct queue_item *item,
	       const struct queue_parts *parts)
{
	uint64_t offset = item->offset;

	if (item->warm) {
		gather(item->data, parts);
		return 0;
	}
	/* New pages are then neither zeroed nor faulted in, and a lack of them is no SIGBUS. */
	for (size_t i = 0; i < parts->count; i++) {
		const char *from = parts->part[i].iov_base;

		for (size_t left = parts->part[i].iov_len; left;) {
			ssize_t wrote = pwrite(file->fd, from, left, (off_t)offset);

			if (wrote < 0 && errno != EINTR)
				return -errno;
			if (wrote < 0)
				continue;
			from += wrote;
			left -= (size_t)wrote;
			offset += (size_t)wrote;
		}
	}
	return 0;
}

int queue_push_long(struct queue_file *file, const struct queue_item *item, enum queue_kind kind,
		    bool front)
{
	struct queue_block *b = find_owned(file, item->block, file->seat);
	uint64_t *word = b ? queue_map(file, item->offset - WORD, WORD) : NULL;
	uint64_t end = LONG_DATA + (uint64_t)item->bytes;
	int ret;

	if (!word)
		return -errno;
	*word = QUEUE_KINDS * (uint64_t)item->bytes + kind;
	queue_set(file, &b->backed, max_u64(b->backed, align_up(end, QUEUE_PAGE)));
	queue_set(file, &b->start, LONG_DATA - WORD);
	queue_set(file, &b->end, end);
	ret = chain(file, item->block, b, front);
	queue_set(file, &file->header->items, file->header->items + 1);
	return ret;
}

int queue_pop(struct queue_file *file, struct queue_item *item)
{
	struct queue_header *header = file->header;
	uint64_t block = load_once(&header->first), start, end, value, length, offset;
	struct queue_block *b = find(file, block);
	uint64_t *word;

	if (!b)
		return -errno;
	start = load_once(&b->start);
	end = load_once(&b->end);
	if (start >= end || end - start < WORD)
		return -EBADMSG;
	offset = b->offset + start;
	word = queue_map(file, offset, end - start);
	if (!word)
		return -errno;
	value = load_once(word);
	length = value / QUEUE_KINDS;
	/* A fork replaces the bank of a long item, which must not be that of the header. */
	if (length > end - start - WORD || (length > QUEUE_SHORT && !queue_bank_of(offset)))
		return -EBADMSG;
	*item = (struct queue_item){ .offset = offset + WORD,
				     .data = (char *)(word + 1),
				     .bytes = (size_t)length,
				     .kind = value % QUEUE_KINDS };
	queue_set(file, &header->items, header->items - 1);
	start += WORD + align_up(item->bytes, WORD);
	if (item->bytes <= QUEUE_SHORT && start < end) {
		queue_set(file, &b->start, start);
	} else if (item->bytes <= QUEUE_SHORT && !b->next) {
		queue_set(file, &b->start, 0);
		queue_set(file, &b->end, 0);
	} else {
		item->block = block;
		queue_set(file, &b->owner, file->seat);
		queue_set(file, &header->first, b->next);
		if (!b->next)
			queue_set(file, &header->last, 0);
	}
	return 0;
}

int queue_free_warm(struct queue_file *file, uint64_t block)
{
	struct queue_block *b = find_owned(file, block, file->seat);
	unsigned int order;

	if (!b)
		return -errno;
	order = order_of(b);
	/* With nothing backed, it may have memory from a put that gave up. */
	if (!b->backed ||
	    file->header->free[order].warm_count >= max_u64(WARM_BYTES >> order, WARM_BLOCKS))
		return 0;
	add_warm(file, block, b);
	return 1;
}

int queue_extent(struct queue_file *file, uint64_t block, uint64_t *offset, uint64_t *bytes)
{
	struct queue_block *b = find_owned(file, block, file->seat);

	if (!b)
		return -errno;
	*offset = b->offset;
	*bytes = 1ULL << order_of(b);
	return 0;
}

int queue_free_cold(struct queue_file *file, uint64_t block)
{
	struct queue_block *b = find_owned(file, block, file->seat);
	uint64_t *cold;

	if (!b)
		return -errno;
	cold = &file->header->free[order_of(b)].cold;
	queue_set(file, &b->backed, 0);
	queue_set(file, &b->owner, 0);
	queue_set(file, &b->next, *cold);
	queue_set(file, cold, block);
	return 0;
}

void queue_abandon(struct queue_file *file, uint64_t block)
{
	struct queue_block *b = find_owned(file, block, file->seat);

	/* Pairs with the acquire in queue_next_unwanted(): this process has done with the data. */
	if (b)
		store_release(&b->owner, ABANDONED);
}

static bool owner_is_gone(struct queue_file *file, struct queue_search *search, uint64_t owner)
{
	uint64_t *known = &search->alive[owner % ARRAY_SIZE(search->alive)];

	if (!owner || owner == file->seat || owner == *known)
		return false;
	if (!queue_seat_taken(file, owner))
		return true;
	*known = owner;
	return false;
}

int queue_next_unwanted(struct queue_file *file, struct queue_search *search, uint64_t *block)
{
	struct queue_block *b;

	for (unsigned int order = 0; order < QUEUE_ORDERS; order++) {
		if (search->orders >> order & 1 && file->header->free[order].warm) {
			b = allocate(file, order, block);
			goto found;
		}
		search->orders &= ~(1ULL << order);
	}
	while ((*block = search->next)) {
		b = find(file, *block);
		if (!b)
			return -errno;
		search->next = load_once(&b->older);
		if (search->next >= *block)
			return -EBADMSG;
		if (owner_is_gone(file, search, load_acquire(&b->owner)))
			goto found;
	}
	return 0;

found:
	if (!b)
		return -errno;
	queue_set(file, &b->owner, file->seat);
	return 0;
}
