// SPDX-License-Identifier: MIT
/*
 * Making the connection between a joiner and each member.
 *
 * A stopped member accepts nothing, so its backlog fills with the connections of joiners that have
 * long gone. A joiner that finds it full goes on, and its thread keeps calling. Its slot tells the
 * member so. Until the two are connected, each looks for the other's death and wakes on a timer.
 */
#include "region/memfd/memfd.h"

#include "base/error.h"
#include "base/fork.h"

/* A stranger can have a rank's name once its holder has ended, and so can a successor. */
static bool is_holder(const struct memfd_region *m, int rank, uint32_t word, int connection)
{
	enum verdict admitted = memfd_admits(m, connection);
	int pid = 0;

	if (admitted == VERDICT_UNSURE)
		pid = memfd_card_pid(memfd_card(m), rank, word_generation(word),
				     memfd_pid_namespace());
	if (pid) {
		struct ucred listener = memfd_credentials(connection);

		if (listener.uid != NO_ID && listener.pid != pid)
			return false;
	}
	return admitted != VERDICT_NO && region_holder(&m->region, rank).word == word;
}

/* A holder listens from before it is published until after it has ended. Sets no sentence. */
static int call(struct memfd_region *m, int rank, uint32_t word, int *unused)
{
	struct memfd_greeting member = {
		.rank = (uint32_t)rank,
		.generation = word_generation(word),
		.ticket = load_once(&m->slots[rank].ticket),
	};
	int fd = memfd_connect(m->prefix, rank, unused);

	if (fd < 0 && fd != -ECONNREFUSED) {
		m->peers[rank].unreached = word;
		return fd == -EAGAIN ? 0 : fd;
	}
	m->peers[rank].unreached = 0;
	if (fd >= 0 && is_holder(m, rank, word, fd)) {
		memfd_add_peer(m, fd, &member);
	} else {
		private_close(&fd);
		memfd_mark_dead(m, rank, word);
	}
	return 0;
}

int memfd_call_members(struct memfd_region *m)
{
	int unused = -1, ret = 0;

	for (int rank = 0; !ret && rank < (int)m->region.shape.ranks; rank++) {
		uint32_t word = region_holder(&m->region, rank).word;

		m->peers[rank].ticket = load_once(&m->slots[rank].ticket);
		ret = word_held(word) ? call(m, rank, word, &unused) : 0;
		if (ret)
			error_set("cannot reach rank %d, which takes one descriptor a peer: %s",
				  rank, text_errno(-ret).s);
	}
	private_close(&unused);
	return ret;
}

/* A member may hang up on a caller that is slow to speak, which is no sign of its death. */
static void greet(struct memfd_region *m, int rank)
{
	struct memfd_peer *peer = &m->peers[rank];
	struct memfd_greeting hello = {
		.kind = MEMFD_HELLO,
		.rank = (uint32_t)m->region.rank,
		.generation = m->region.generation,
		.ticket = m->ticket,
		.password = m->password,
	};

	if (peer->fd < 0 || send(peer->fd, &hello, sizeof(hello), MSG_NOSIGNAL) >= 0)
		return;
	memfd_unwatch(m, &peer->fd);
	peer->unreached = holder_word(peer->seen[0].generation, SHMBELL_HOLDER_HELD);
}

/* False if the member has yet to be reached. */
static bool call_again(struct memfd_region *m, int rank)
{
	struct memfd_peer *peer = &m->peers[rank];
	int unused = -1;

	if (peer->unreached && peer->unreached == region_holder(&m->region, rank).word) {
		call(m, rank, peer->unreached, &unused);
		private_close(&unused);
		greet(m, rank);
	} else {
		peer->unreached = 0;
	}
	return !peer->unreached;
}

bool memfd_is_unbound(const struct memfd_region *m, int rank)
{
	struct sockaddr_un address;
	int ret;

	if (m->directory >= 0) {
		memfd_address(m->prefix, rank, &address);
		ret = socket_file_probe(&address);
		return ret == -ECONNREFUSED || ret == -ENOENT;
	}
	ret = memfd_listen(m->prefix, rank);
	if (ret < 0)
		return false;
	private_close(&ret);
	return true;
}

/* False if a joiner has yet to reach us, or has just been found gone. */
static bool heard_from(struct memfd_region *m, int rank)
{
	uint32_t late = load_once(&m->slots[rank].late);

	if (late == m->peers[rank].ticket || late != load_once(&m->slots[rank].ticket))
		return true;
	if (memfd_is_unbound(m, rank))
		m->peers[rank].ticket = late;
	return false;
}

bool memfd_check_peers(struct memfd_region *m)
{
	bool connected = true;

	for (int rank = 0; rank < (int)m->region.shape.ranks; rank++)
		if (rank != m->region.rank && !(call_again(m, rank) && heard_from(m, rank)))
			connected = false;
	if (!connected)
		memfd_retry(m);
	return connected;
}

/* Once members see us hold the rank, they must have a way to learn of our death. */
void memfd_greet_members(struct memfd_region *m)
{
	struct memfd_slot *slot = &m->slots[m->region.rank];
	bool late = false;

	m->ticket = fetch_add(&slot->ticket, 1) + 1;
	for (int rank = 0; rank < (int)m->region.shape.ranks; rank++) {
		greet(m, rank);
		late |= m->peers[rank].unreached != 0;
	}
	if (!late)
		return;
	/*
	 * If a backlog is still full after this store, its member has yet to accept from it, and reads
	 * the slot after that. The lock of the listening socket orders the two.
	 */
	store_once(&slot->late, m->ticket);
	memfd_check_peers(m);
}
