// SPDX-License-Identifier: MIT
/* Taking a rank and giving it up. Until publish(), no member can tell that a joiner was there. */
#include "region/memfd/memfd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/job.h"

static int check_shape(const struct memfd_region *m, struct region_request *request)
{
	const struct shmbell_shape *shape = &m->region.shape;

	if (!(request->flags & SHMBELL_JOIN_ATTACH) &&
	    memcmp(shape, &request->shape, sizeof(*shape)) != 0) {
		request->shape = *shape;
		return -EBADFD;
	}
	if (request->rank >= shape->ranks)
		return region_refused(request, ERANGE, shape, 0);
	return 0;
}

/* The region must admit nobody whom the joiner asks to keep out. A mode of 0 asks nothing. */
static int check_mode(const struct memfd_region *m, const struct region_request *request)
{
	uint32_t has = mode_granted(m->inode.st_mode);
	uint32_t asked = request->mode ? mode_granted(request->mode) : has;
	enum verdict same_group = VERDICT_YES;

	if (request->flags & SHMBELL_JOIN_GID)
		same_group = id_matches(&m->ids.groups, request->gid, m->inode.st_gid);
	else if (request->mode && memfd_may_create(request))
		same_group = id_matches(&m->ids.groups, getegid(), m->inode.st_gid);
	/* With another group, a user of either class may be in the other. */
	if (m->created || !((has && same_group != VERDICT_YES ? 0066 : has) & ~asked))
		return 0;
	if (same_group == VERDICT_UNSURE && !(has & ~asked))
		return fail(EINVAL,
			    "cannot tell whether the region has this join's group: this user "
			    "namespace shows all groups that it does not map as group %u",
			    m->inode.st_gid);
	return region_too_open(request, has, m->inode.st_gid);
}

/* Needs the lock, once the thread runs. */
static int peer_pid(const struct memfd_region *m, int rank, uint32_t generation)
{
	const struct memfd_peer *peer = &m->peers[rank];

	for (size_t i = 0; i < ARRAY_SIZE(peer->seen); i++)
		if (peer->seen[i].generation == generation)
			return peer->seen[i].pid;
	return memfd_card_pid(memfd_card(m), rank, generation, memfd_pid_namespace());
}

static bool held(const struct memfd_region *m, int rank)
{
	return word_held(region_holder(&m->region, rank).word);
}

static int check_job(const struct memfd_region *m, uint64_t job)
{
	for (int rank = 0; rank < (int)m->region.shape.ranks; rank++)
		if (held(m, rank) && jobs_conflict(job, load_once(&m->slots[rank].job)))
			return job_refused();
	return 0;
}

static int choose_rank(struct memfd_region *m, struct region_request *request, int64_t deadline)
{
	int rank = request->choose ? request->choose(request, &m->region) : (int)request->rank, fd;

	if (rank < 0)
		return rank;
	if (request->flags & SHMBELL_JOIN_ANY_RANK) {
		for (rank = 1; rank < (int)m->region.shape.ranks && held(m, rank);)
			rank++;
		if (rank == (int)m->region.shape.ranks)
			return region_refused(request, EUSERS, NULL, 0);
	} else if (held(m, rank)) {
		uint32_t generation = word_generation(region_holder(&m->region, rank).word);

		return region_refused(request, EBUSY, NULL, peer_pid(m, rank, generation));
	}

	/* A process closes its descriptors one by one, so its name may outlast its end. */
	do
		fd = memfd_listen(m->prefix, rank);
	while ((fd == -EADDRINUSE || fd == -EAGAIN) && memfd_pause(deadline));
	if (fd == -EADDRINUSE || fd == -EAGAIN)
		return fail(ETIMEDOUT, "timed out after %s waiting for the socket of rank %d",
			    text_time(request->timeout_ns).s, rank);
	if (fd < 0)
		return memfd_not_listening(m, rank, -fd);
	m->listener = fd;
	m->region.rank = rank;
	m->region.generation =
		word_living(request->holder.word ?: region_holder(&m->region, rank).word);
	m->region.events = &m->status->rank[rank].events;
	m->region.bells = (const uint32_t *)&m->slots[rank].rung;
	private_close(&m->peers[rank].fd);
	m->peers[rank].unreached = 0;
	return 0;
}

static void publish(struct memfd_region *m, const struct region_request *request)
{
	struct shmbell_rank_status *status = &m->status->rank[m->region.rank];
	struct holder old = region_holder(&m->region, m->region.rank);
	struct holder holder = request->holder.word ? request->holder : holder_next(&old);

	memfd_add_bells(&m->slots[m->region.rank], m->region.generation, 0);
	store_once(&status->died, holder.died);
	store_once(&status->history, holder.history);
	store_once(&m->slots[m->region.rank].job, request->job);
	memfd_sign_card(m);
	/* Both pair with the acquires in region_holder() and of the epoch. */
	store_release(&status->holder, holder_word(m->region.generation, SHMBELL_HOLDER_HELD));
	fetch_add(&m->status->epoch, 1);
}

/* If the program has closed our descriptors, the rank is dead already, and may have a successor. */
static void withdraw(struct memfd_region *m)
{
	uint32_t word = holder_word(m->region.generation, SHMBELL_HOLDER_HELD);

	/* Ordered as in publish(). */
	if (compare_exchange(&m->status->rank[m->region.rank].holder, &word,
			     holder_word(m->region.generation, SHMBELL_HOLDER_LEFT)))
		fetch_add(&m->status->epoch, 1);
}

static void wake_members(struct memfd_region *m)
{
	pthread_mutex_lock(&m->lock);
	for (int rank = 0; rank < (int)m->region.shape.ranks; rank++)
		if (m->peers[rank].fd >= 0)
			memfd_wake_all(m, rank);
	pthread_mutex_unlock(&m->lock);
}

static int take_rank(struct memfd_region *m, struct region_request *request, int64_t deadline)
{
	int ret = memfd_open(m, request, deadline);

	if (!ret && m->region.shape.protocol != request->shape.protocol)
		return region_refused(request, EPROTO, &m->region.shape, 0);
	/* This finds the deaths that no member has noticed, so a dead job keeps nobody out. */
	ret = ret ?: memfd_call_members(m);
	ret = ret ?: check_job(m, request->job);
	ret = ret ?: check_mode(m, request);
	ret = ret ?: check_shape(m, request);
	ret = ret ?: choose_rank(m, request, deadline);
	if (ret)
		return ret;

	pthread_mutex_lock(&m->lock);
	ret = memfd_watch_start(m);
	if (!ret) {
		memfd_greet_members(m);
		publish(m, request);
		if (m->directory < 0)
			memfd_call_monitors(m);
	}
	pthread_mutex_unlock(&m->lock);
	return ret;
}

/* A child that is between fork and exec still has a copy of the socket. */
static void hang_up(int *fd)
{
	if (*fd >= 0 && private_intact(*fd))
		shutdown(*fd, SHUT_RDWR);
	private_close(fd);
}

/* @turn is its socket if a join has failed during its turn, and else negative. */
static void destroy(struct memfd_region *m, int turn)
{
	bool was_held = m->running;

	if (was_held)
		withdraw(m);
	memfd_watch_stop(m);
	memfd_say_goodbye(m, was_held);
	memfd_unlisten(m, m->region.rank, &m->listener);
	for (size_t i = 0; i < ARRAY_SIZE(m->peers); i++)
		hang_up(&m->peers[i].fd);
	for (size_t i = 0; i < ARRAY_SIZE(m->callers); i++)
		hang_up(&m->callers[i]);
	for (size_t i = 0; i < ARRAY_SIZE(m->monitors); i++)
		hang_up(&m->monitors[i]);
	memfd_parcels_close(&m->parcels);
	bindings_close(&m->bindings);
	memfd_unlisten(m, MEMFD_TURN, &turn);
	directory_leave(m);
	if (m->status)
		munmap(m->status, MEMFD_MEMORY_OFFSET + m->region.shape.bytes);
	private_close(&m->memfd);
	pthread_mutex_destroy(&m->lock);
	free(m);
}

static void memfd_leave(struct region *region)
{
	destroy(to_memfd(region), -1);
}

static int memfd_pid(struct region *region, int rank, uint32_t generation)
{
	struct memfd_region *m = to_memfd(region);
	int pid;

	if (rank == region->rank && generation == region->generation)
		return getpid();
	pthread_mutex_lock(&m->lock);
	memfd_serve(m);
	pid = peer_pid(m, rank, generation);
	pthread_mutex_unlock(&m->lock);
	return pid;
}

static void memfd_announce(struct region *region)
{
	fetch_add(&to_memfd(region)->status->epoch, 1);
	wake_members(to_memfd(region));
}

static void memfd_serve_now(struct region *region)
{
	struct memfd_region *m = to_memfd(region);

	pthread_mutex_lock(&m->lock);
	memfd_serve(m);
	pthread_mutex_unlock(&m->lock);
}

static const struct region_ops memfd_ops = {
	.leave = memfd_leave,
	.wake = memfd_wake,
	.sleep = memfd_sleep,
	.clear = memfd_clear,
	.drain = memfd_drain,
	.announce = memfd_announce,
	.serve = memfd_serve_now,
	.ring = memfd_ring,
	.take_bells = memfd_take_bells,
	.eventfd_out = memfd_eventfd_out,
	.eventfd_in = memfd_eventfd_in,
	.pool_cover = memfd_pool_cover,
	.pool_reserve = memfd_pool_reserve,
	.pool_free = memfd_pool_free,
	.send_parcel = memfd_send_parcel,
	.receive_parcel = memfd_receive_parcel,
	.pid = memfd_pid,
};

static struct memfd_region *new_region(const struct region_request *request)
{
	struct memfd_region *m = calloc(1, sizeof(*m));

	if (!m)
		return NULL;
	m->region.ops = &memfd_ops;
	m->address = request->address;
	pthread_mutex_init(&m->lock, NULL);
	m->memfd = m->listener = m->directory = m->region.poll_fd = -1;
	m->watch_fd = m->self_fd = m->spare_fd = -1;
	for (size_t i = 0; i < ARRAY_SIZE(m->peers); i++)
		m->peers[i].fd = -1;
	memset(m->callers, -1, sizeof(m->callers));
	memset(m->monitors, -1, sizeof(m->monitors));
	bindings_init(&m->bindings);
	return m;
}

/* Root in a user namespace is somebody else outside it, and names belong to the outer user. */
static int name_region(struct memfd_region *m, const struct region_name *name)
{
	uid_t outer_uid;
	int ret = ids_read(&m->ids);

	if (ret)
		return ret;
	outer_uid = id_outward(&m->ids.users, name->owner);
	if (outer_uid == NO_ID)
		return region_owner_unmapped(name);
	memfd_name(m->prefix, outer_uid, name->text);
	return 0;
}

/* Gives the turn. Until we have a socket in the directory, the last to leave may remove that. */
static int turn_in_directory(struct memfd_region *m, struct region_request *request,
			     int64_t deadline)
{
	int turn;

	do {
		private_close(&m->directory);
		turn = directory_enter(m, request, deadline);
		if (turn)
			return turn;
		turn = memfd_take_turn(m, request->timeout_ns, deadline);
	} while (turn == -ENOENT && memfd_pause(deadline));
	return turn;
}

int memfd_region_join(struct region_request *request, struct region **region)
{
	int64_t deadline = clock_deadline(clock_now(), request->timeout_ns);
	struct memfd_region *m = new_region(request);
	bool abstract = !request->name.directory[0];
	int turn, ret;

	if (!m)
		return fail(ENOMEM, "out of memory");
	turn = name_region(m, &request->name);
	if (!turn && abstract)
		turn = memfd_take_turn(m, request->timeout_ns, deadline);
	else if (!turn)
		turn = turn_in_directory(m, request, deadline);
	ret = turn < 0 ? turn : take_rank(m, request, deadline);
	if (abstract && !ret && m->created)
		ret = memfd_check_twins(m, request, deadline);
	else if (abstract && ret == -ENOENT && request->name.owner == geteuid() &&
		 !m->ids.users.whole)
		ret = memfd_check_twins(m, request, deadline) ?:
			      region_refused(request, ENOENT, NULL, 0);
	if (ret) {
		destroy(m, turn);
		return ret;
	}
	memfd_unlisten(m, MEMFD_TURN, &turn);
	/* After the turn, so that the next joiner does not wait while they all run. */
	if (!request->choose)
		wake_members(m);
	*region = &m->region;
	return 0;
}
