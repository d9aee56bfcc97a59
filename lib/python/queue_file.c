// SPDX-License-Identifier: MIT
#include "python/queue_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/futex.h"
#include "base/stdfd.h"
#include "transport/endpoint.h"

#define FIRST_BANK_ORDER 16

_Static_assert(sizeof(struct queue_header) < QUEUE_PAGE, "the first blocks follow in its page");

static int create(void)
{
	int fd;

	stdfd_reserve();
	fd = memfd_create("shmbell-queue", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	stdfd_release();
	return fd;
}

int queue_open(struct queue_file *file, int fd)
{
	bool fresh = fd < 0;
	int ret = 0;

	*file = (struct queue_file){ .fd = fresh ? create() : fd };
	if (file->fd < 0)
		return -errno;
	if (fresh)
		ret = queue_reserve(file, 0, QUEUE_PAGE);
	if (!ret && fresh && ftruncate(file->fd, 1 << FIRST_BANK_ORDER))
		ret = -errno;
	/* With the seal, no mapping can come to lie beyond the end. */
	if (!ret &&
	    (fcntl(file->fd, F_SETFD, FD_CLOEXEC) || fcntl(file->fd, F_ADD_SEALS, F_SEAL_SHRINK)))
		ret = -errno;
	if (!ret)
		file->header = queue_map(file, 0, QUEUE_PAGE);
	if (!file->header) {
		ret = ret ?: -errno;
		close(file->fd);
		return ret;
	}
	if (fresh)
		file->header->end = QUEUE_PAGE;
	return 0;
}

void queue_close(struct queue_file *file)
{
	for (size_t i = 0; i < ARRAY_SIZE(file->banks); i++)
		if (file->banks[i])
			queue_bank_put(file->banks[i]);
	close(file->fd);
	*file = (struct queue_file){ .fd = -1 };
}

unsigned int queue_bank_of(uint64_t offset)
{
	offset >>= FIRST_BANK_ORDER;
	return offset ? 64 - (unsigned int)__builtin_clzll(offset) : 0;
}

static uint64_t bank_end(unsigned int index)
{
	return 1ULL << (FIRST_BANK_ORDER + index);
}

static uint64_t bank_start(unsigned int index)
{
	return index ? bank_end(index - 1) : 0;
}

static struct queue_bank *map_bank(int fd, unsigned int index)
{
	uint64_t start = bank_start(index), bytes = bank_end(index) - start;
	struct queue_bank *bank;
	struct stat status;
	void *base;

	if (fstat(fd, &status))
		return NULL;
	if ((uint64_t)status.st_size < start + bytes || bytes != (size_t)bytes) {
		errno = bytes == (size_t)bytes ? EBADMSG : ENOMEM;
		return NULL;
	}
	base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)start);
	if (base == MAP_FAILED)
		return NULL;
	/* A core dump would fill the holes. */
	madvise(base, bytes, MADV_DONTDUMP);
	bank = malloc(sizeof(*bank));
	if (bank)
		*bank = (struct queue_bank){ .base = base, .bytes = bytes, .references = 1 };
	else
		munmap(base, bytes);
	return bank;
}

void queue_bank_put(struct queue_bank *bank)
{
	if (--bank->references)
		return;
	munmap(bank->base, bank->bytes);
	free(bank);
}

void *queue_map(struct queue_file *file, uint64_t offset, uint64_t bytes)
{
	unsigned int index = queue_bank_of(offset);

	if (offset >> QUEUE_ORDERS || offset % sizeof(uint64_t) ||
	    bytes > bank_end(index) - offset) {
		errno = EBADMSG;
		return NULL;
	}
	if (!file->banks[index])
		file->banks[index] = map_bank(file->fd, index);
	return file->banks[index] ? file->banks[index]->base + (offset - bank_start(index)) : NULL;
}

int queue_extend(struct queue_file *file, uint64_t bytes, uint64_t *offset)
{
	uint64_t end = load_once(&file->header->end), size;
	struct stat status;

	/* What is aligned to its own size never straddles two banks. */
	*offset = align_up(end, bytes);
	if (!end || (end | *offset) >> QUEUE_ORDERS)
		return -EBADMSG;
	size = bank_end(queue_bank_of(*offset));
	if (fstat(file->fd, &status) ||
	    ((uint64_t)status.st_size < size && ftruncate(file->fd, (off_t)size)))
		return -errno;
	queue_set(file, &file->header->end, *offset + bytes);
	return 0;
}

int queue_reserve(struct queue_file *file, uint64_t offset, uint64_t bytes)
{
	while (fallocate(file->fd, 0, (off_t)offset, (off_t)bytes))
		if (errno != EINTR)
			return -errno;
	return 0;
}

/*
 * A record lock belongs to a process: a child does not inherit it, and an exit or an exec ends it
 * once all threads have stopped. So would closing a second descriptor of the file; there is none.
 */
static struct flock seat_lock(uint64_t seat)
{
	return (struct flock){ .l_type = F_WRLCK, .l_start = (off_t)seat, .l_len = 1 };
}

static int take_seat(struct queue_file *file)
{
	uint64_t seat = fetch_add(&file->header->seats, 1) + 1;
	struct flock lock = seat_lock(seat);

	if (!seat || seat >> QUEUE_ORDERS)
		return -EBADMSG;
	if (fcntl(file->fd, F_SETLK, &lock))
		return errno == EAGAIN ? -EBADMSG : -errno;
	file->seat = seat;
	file->seat_forks = py_forks;
	return 0;
}

bool queue_seat_taken(const struct queue_file *file, uint64_t seat)
{
	struct flock lock = seat_lock(seat);

	if (seat >> QUEUE_ORDERS)
		return false;
	return fcntl(file->fd, F_GETLK, &lock) || lock.l_type != F_UNLCK;
}

/* This too may be cut short by a kill, and done again by the next holder. */
static int undo(struct queue_file *file)
{
	struct queue_header *header = file->header;

	for (uint64_t i = min_u64(load_once(&header->undo_count), QUEUE_UNDOS); i--;) {
		uint64_t *word = queue_map(file, load_once(&header->undo[i].offset), sizeof(*word));

		if (!word)
			return -errno;
		store_once(word, header->undo[i].value);
	}
	compiler_fence();
	store_once(&header->undo_count, 0);
	return 0;
}

static void release(struct queue_header *header)
{
	/* Pairs with the exchange in queue_trylock(). */
	store_release(&header->holder, 0);
	queue_bell_ring(&header->unlocked);
}

int queue_trylock(struct queue_file *file, bool ask)
{
	struct queue_header *header = file->header;
	uint64_t holder = 0;
	int ret;

	if (unlikely(!file->seat || file->seat_forks != py_forks)) {
		ret = take_seat(file);
		if (ret)
			return ret;
	}
	if (!compare_exchange(&header->holder, &holder, file->seat) &&
	    (!ask || queue_seat_taken(file, holder) ||
	     !compare_exchange(&header->holder, &holder, file->seat)))
		return -EBUSY;
	ret = load_once(&header->undo_count) ? undo(file) : 0;
	if (ret)
		release(header);
	return ret;
}

static uint64_t offset_of(const struct queue_file *file, const void *address)
{
	for (unsigned int i = 0;; i++) {
		const struct queue_bank *bank = file->banks[i];

		if (bank && (uintptr_t)address - (uintptr_t)bank->base < bank->bytes)
			return bank_start(i) + (uint64_t)((const char *)address - bank->base);
	}
}

/*
 * A kill ends a process between two instructions, with all its earlier stores visible before its
 * seat is free. So only the compiler has to keep the order: the entry, its count, the word.
 */
void queue_set(struct queue_file *file, uint64_t *word, uint64_t value)
{
	struct queue_header *header = file->header;
	uint64_t count = load_once(&header->undo_count) % QUEUE_UNDOS;

	header->undo[count] = (struct queue_undo){ offset_of(file, word), load_once(word) };
	compiler_fence();
	store_once(&header->undo_count, count + 1);
	compiler_fence();
	store_once(word, value);
}

int queue_unlock(struct queue_file *file, int ret)
{
	compiler_fence();
	if (ret < 0)
		undo(file);
	else
		store_once(&file->header->undo_count, 0);
	release(file->header);
	return ret;
}

void queue_bell_ring(struct queue_bell *bell)
{
	/* Pairs with queue_bell_sleep(): that sees this ring, or this sees its flag. */
	fetch_add(&bell->rings, 1);
	/* Clearing the flag spares the next ringers a system call until the sleeper has run. */
	if (load_ordered(&bell->sleepers) && fetch_set(&bell->sleepers, 0) &&
	    syscall(SYS_futex, &bell->sleepers, FUTEX_WAKE, 1, NULL, NULL, 0) > 0)
		thread_woke_peer = true;
}

void queue_bell_sleep(struct queue_bell *bell, uint32_t seen, int64_t deadline)
{
	store_ordered(&bell->sleepers, 1);
	if (load_ordered(&bell->rings) == seen)
		futex_sleep(&bell->sleepers, 1, deadline);
	/* Others may still sleep. Later rings wake them, and earlier ones are passed on. */
	store_ordered(&bell->sleepers, 1);
}
