// SPDX-License-Identifier: MIT
/* Sends and receives. The atomics are sequentially consistent: a slot's word guards its fields. */
#include <stdlib.h>
#include <sys/uio.h>

#include "hccd.h"

enum outcome {
	UNDER_WAY,
	COMPLETE,
	FAILED,
};

/* 0 if there is no such type. */
static unsigned int type_bytes(int type)
{
	static const unsigned char bytes[] = { 1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2, 16 };

	return (size_t)type < sizeof(bytes) ? bytes[type] : 0;
}

static uint32_t word(const struct comm *comm, enum slot_state state)
{
	return comm->generation * SLOT_STATES + state;
}

static bool in_use(const struct comm *comm, const struct slot *slot)
{
	uint32_t value = slot->word;

	return value > word(comm, SLOT_FREE) && value < word(comm, SLOT_STATES);
}

static struct handle *new_handle(struct comm *comm, enum handle_kind kind, int peer, int tag)
{
	struct handle *handle = malloc(sizeof(*handle));

	if (!handle)
		return NULL;
	*handle = (struct handle){ .kind = kind, .comm = comm, .peer = peer, .tag = tag };
	handle->delay = comm->switches.delay;
	LIST_INSERT_HEAD(&comm->handles, handle, node);
	return handle;
}

static void free_handle(struct handle *handle)
{
	LIST_REMOVE(handle, node);
	free(handle);
}

/* Whether transfers with @rank can still succeed. It need not have begun yet. */
static bool connected(struct comm *comm, int rank, pid_t *pid)
{
	const struct peer *peer = &comm->peers[rank];
	struct shmbell_peer_info info;

	if (peer->out->broken == comm->generation || peer->in->broken == comm->generation ||
	    shmbell_peer_inspect(comm->group, rank, &info))
		return false;
	*pid = info.pid;
	return info.generation < comm->generation ||
	       (info.generation == comm->generation && info.state == SHMBELL_PEER_HELD);
}

static bool tables_differ(const struct comm *comm, const struct peer *peer)
{
	return peer->in->introduced == comm->generation && peer->in->table != comm->table;
}

/* The real library registers any other buffer with the card, for this one transfer. */
static bool may_use(const struct comm *comm, const void *data, uint64_t bytes)
{
	const struct handle *region;

	if (!comm->switches.registered_only || !bytes)
		return true;
	LIST_FOREACH(region, &comm->regions, node)
	{
		uint64_t offset = (uintptr_t)data - (uintptr_t)region->data;

		if (offset <= region->bytes && bytes <= region->bytes - offset)
			return true;
	}
	return false;
}

/* Whether this is the transfer that a switch makes fail. Pings of one byte come at any time. */
static bool is_nth(unsigned int nth, unsigned int *counter, uint64_t bytes)
{
	return nth && bytes > 1 && ++*counter == nth;
}

/* NULL under flow control. Going round spares what a predecessor posted last. */
static struct slot *free_slot(const struct comm *comm, struct mailbox *box, int tag)
{
	unsigned int used = 0, first = box->posted % SLOTS;
	struct slot *found = NULL;

	for (unsigned int i = 0; i < SLOTS; i++) {
		struct slot *slot = &box->slots[(first + i) % SLOTS];

		if (in_use(comm, slot))
			used += slot->tag == tag;
		else if (!found)
			found = slot;
	}
	return used < (comm->switches.window ?: SLOTS) ? found : NULL;
}

static int post(struct comm *comm, void *data, int count, int type, int to, int tag,
		struct handle **request)
{
	struct mailbox *box = comm->peers[to].out;
	struct slot *slot = free_slot(comm, box, tag);
	uint64_t bytes = (uint64_t)count * type_bytes(type);
	struct handle *handle;
	pid_t pid;

	if (!may_use(comm, data, bytes))
		return E_INTERNAL;
	if (!slot || (comm->switches.again && !(++comm->attempts % comm->switches.again)))
		return E_AGAIN;
	handle = new_handle(comm, HANDLE_SEND, to, tag);
	if (!handle)
		return E_MEMORY;
	*request = handle;
	if (is_nth(comm->switches.fail_send, &comm->sends, bytes))
		box->broken = comm->generation;
	/* Only now can it fail. Once its descriptor has arrived, it waits for the receiver for ever. */
	if (!connected(comm, to, &pid)) {
		comm->peers[to].errors->sends++;
		return SUCCESS;
	}

	handle->slot = slot;
	/* A predecessor's receiver may be reading it. This makes its match fail. */
	slot->word = word(comm, SLOT_FREE);
	slot->sequence = box->posted;
	slot->tag = tag;
	slot->count = count;
	slot->address = (uintptr_t)data;
	slot->bytes = bytes;
	slot->word = word(comm, handle->delay ? SLOT_DELAYED : SLOT_POSTED);
	box->posted++;
	return SUCCESS;
}

int start_send(void *data, int count, int type, int to, int tag, struct comm *comm,
	       struct handle **request)
{
	int result;

	if (!comm || !request || (!data && count))
		return E_PTR;
	if (count < 0 || !type_bytes(type) || to < 0 || to >= comm->ranks)
		return E_PARA;
	pthread_mutex_lock(&comm->lock);
	result = post(comm, data, count, type, to, tag, request);
	pthread_mutex_unlock(&comm->lock);
	return result;
}

/* Only what was posted before the search began counts, so that it cannot miss an older one. */
static struct slot *oldest_slot(const struct comm *comm, struct peer *peer, int tag)
{
	uint64_t posted = peer->in->posted;
	struct slot *oldest = NULL;
	bool empty = true;

	if (posted == peer->drained)
		return NULL;
	for (struct slot *slot = peer->in->slots; slot < peer->in->slots + SLOTS; slot++) {
		uint32_t value = slot->word;

		if (value != word(comm, SLOT_POSTED) && value != word(comm, SLOT_DELAYED))
			continue;
		empty = false;
		if (slot->tag == tag && slot->sequence < posted &&
		    (!oldest || slot->sequence < oldest->sequence))
			oldest = slot;
	}
	if (empty)
		peer->drained = posted;
	return oldest;
}

static int match(struct comm *comm, int from, int tag, struct handle **message,
		 struct status *status)
{
	struct slot *slot = oldest_slot(comm, &comm->peers[from], tag);
	uint32_t posted = word(comm, SLOT_POSTED);
	struct handle *handle;
	int count;

	/* After the search, since a sender introduces itself before it posts. */
	if (tables_differ(comm, &comm->peers[from]))
		return E_INTERNAL;
	if (!slot)
		return SUCCESS;
	if (!comm->peers[from].met)
		pretend_socket();
	comm->peers[from].met = true;
	handle = new_handle(comm, HANDLE_MESSAGE, from, tag);
	if (!handle)
		return E_MEMORY;
	handle->slot = slot;
	handle->address = slot->address;
	handle->bytes = slot->bytes;
	count = slot->count;
	if (!atomic_compare_exchange_strong(&slot->word, &posted, word(comm, SLOT_MATCHED))) {
		free_handle(handle);
		return SUCCESS;
	}
	*message = handle;
	*status = (struct status){ .rank = from, .tag = tag, .count = count };
	return SUCCESS;
}

int probe(int from, int tag, struct comm *comm, int *found, struct handle **message,
	  struct status *status)
{
	int result;

	if (!comm || !found || !message || !status)
		return E_PTR;
	if (from < 0 || from >= comm->ranks)
		return E_PARA;
	*message = NULL;
	status->rank = status->tag = status->error = status->count = -1;
	pthread_mutex_lock(&comm->lock);
	result = match(comm, from, tag, message, status);
	pthread_mutex_unlock(&comm->lock);
	*found = !!*message;
	return result;
}

int get_count(const struct status *status, int type __attribute__((unused)), int *count)
{
	if (!status || !count)
		return E_PTR;
	if (status->error)
		return E_PARA;
	*count = status->count;
	return SUCCESS;
}

static int begin_receive(struct comm *comm, struct handle *matched, void *data,
			 struct handle **request)
{
	struct handle *handle;

	if (!may_use(comm, data, matched->bytes))
		return E_INTERNAL;
	handle = new_handle(comm, HANDLE_RECEIVE, matched->peer, matched->tag);
	if (!handle)
		return E_MEMORY;
	if (is_nth(comm->switches.fail_receive, &comm->receives, matched->bytes))
		comm->peers[matched->peer].out->broken = comm->generation;
	handle->slot = matched->slot;
	handle->data = data;
	handle->address = matched->address;
	/* Like the real library, it never compares this with the caller's count. */
	handle->bytes = matched->bytes;
	free_handle(matched);
	*request = handle;
	return SUCCESS;
}

int start_receive(void *data, int count, int type, struct handle **message, struct handle **request)
{
	struct comm *comm;
	int result;

	if (!message || !*message || !request || (!data && count))
		return E_PTR;
	if (count < 0 || !type_bytes(type) || (*message)->kind != HANDLE_MESSAGE)
		return E_PARA;
	comm = (*message)->comm;
	pthread_mutex_lock(&comm->lock);
	result = begin_receive(comm, *message, data, request);
	pthread_mutex_unlock(&comm->lock);
	return result;
}

static enum outcome test_send(struct comm *comm, struct handle *send)
{
	if (send->slot->word != word(comm, SLOT_PULLED))
		return UNDER_WAY;
	send->slot->word = word(comm, SLOT_FREE);
	return COMPLETE;
}

/* One call moves less than 2 GiB. */
static bool pull(const struct handle *receive, pid_t pid)
{
	for (uint64_t done = 0; done < receive->bytes;) {
		size_t left = receive->bytes - done;
		struct iovec ours = { (char *)receive->data + done, left };
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
		struct iovec theirs = { (void *)(uintptr_t)(receive->address + done), left };
		ssize_t got = process_vm_readv(pid, &ours, 1, &theirs, 1, 0);

		if (got <= 0)
			return false;
		done += (uint64_t)got;
	}
	return true;
}

static enum outcome test_receive(struct comm *comm, struct handle *receive)
{
	uint32_t matched = word(comm, SLOT_MATCHED);
	pid_t pid;

	/* A sender that ended meanwhile may have freed the buffer, so look once more. */
	if (receive->bytes && !(connected(comm, receive->peer, &pid) && pull(receive, pid) &&
				connected(comm, receive->peer, &pid))) {
		receive->slot = NULL;
		comm->peers[receive->peer].out->broken = comm->generation;
		comm->peers[receive->peer].errors->receives++;
		return UNDER_WAY;
	}
	atomic_compare_exchange_strong(&receive->slot->word, &matched, word(comm, SLOT_PULLED));
	return COMPLETE;
}

/*
 * An error in the completion queue fails whichever request is tested next. After that, a send that
 * caused one passes for complete, and a receive never ends.
 */
static enum outcome test(struct comm *comm, struct handle *request)
{
	struct peer *peer = &comm->peers[request->peer];
	bool sending = request->kind == HANDLE_SEND;
	unsigned int *errors = sending ? &peer->errors->sends : &peer->errors->receives;

	if (tables_differ(comm, peer))
		return FAILED;
	if (*errors) {
		--*errors;
		return FAILED;
	}
	if (!request->slot)
		return sending ? COMPLETE : UNDER_WAY;
	if (request->delay) {
		if (!--request->delay && sending)
			request->slot->word = word(comm, SLOT_POSTED);
		return UNDER_WAY;
	}
	return sending ? test_send(comm, request) : test_receive(comm, request);
}

/* A request that has failed stays, and leaves its status's count alone like any other. */
static enum outcome report(struct handle **place, struct status *status)
{
	struct handle *request = *place;
	struct comm *comm = request->comm;
	enum outcome outcome;

	pthread_mutex_lock(&comm->lock);
	outcome = test(comm, request);
	if (outcome != UNDER_WAY) {
		status->rank = request->kind == HANDLE_SEND ? comm->rank : request->peer;
		status->tag = request->tag;
		status->error = 0;
	}
	if (outcome == COMPLETE) {
		free_handle(request);
		*place = NULL;
	} else if (outcome == FAILED) {
		status->error = E_ROCE_TRANSFER;
	}
	pthread_mutex_unlock(&comm->lock);
	return outcome;
}

int test_some(int count, struct handle **requests, int *done_count, int *done_index,
	      struct status *done)
{
	int result = SUCCESS;

	if (!requests || !done_count || !done_index || !done)
		return E_PTR;
	if (count < 0)
		return E_PARA;
	*done_count = 0;
	for (int i = 0; i < count; i++) {
		enum outcome outcome =
			requests[i] ? report(&requests[i], &done[*done_count]) : UNDER_WAY;

		if (outcome != UNDER_WAY)
			done_index[(*done_count)++] = i;
		if (outcome == FAILED)
			result = E_IN_STATUS;
	}
	return result;
}
