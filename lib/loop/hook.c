// SPDX-License-Identifier: MIT
/*
 * Hooks. The runner keeps a list of the active ones, and never looks at the others. SLOT_LISTED says
 * that a slot is on that list or on its way there: whoever sets it pushes the slot on the incoming
 * stack and wakes the loop, and only the runner clears it.
 */
#include "loop/loop.h"

struct hook {
	struct slot slot;
	shmbell_hook_fn *callback;
	void *context;
	_Alignas(
		8) uint64_t order; /* of creation; changes under the runner if the slot is reused */
	struct hook *next_incoming;

	/* The runner's alone. */
	struct list node;
	uint64_t listed_order;
};

void hooks_init(struct hooks *hooks)
{
	slots_init(&hooks->slots, SLOT_HOOK, sizeof(struct hook));
	list_init(&hooks->active);
}

int shmbell_hook_create(struct shmbell_loop *loop, shmbell_hook_fn *callback, void *context,
			shmbell_hook *handle)
{
	const char *call = "creating a hook";
	int ret = loop_check_create(loop, call, callback, handle);
	struct hook *hook;

	if (ret)
		return ret;
	pthread_mutex_lock(&loop->lock);
	hook = slot_take(&loop->hooks.slots);
	if (hook) {
		hook->callback = callback;
		hook->context = context;
		store_once(&hook->order, ++loop->hooks.created);
		*handle = slot_publish(&loop->hooks.slots, &hook->slot);
	}
	pthread_mutex_unlock(&loop->lock);
	return hook ? 0 : fail(ENOMEM, "%s: out of memory", call);
}

int shmbell_hook_destroy(struct shmbell_loop *loop, shmbell_hook handle)
{
	const char *call = "destroying a hook";
	int ret = loop_check(loop, call);
	struct slot *slot;

	if (ret)
		return ret;
	pthread_mutex_lock(&loop->lock);
	slot = slot_find(&loop->hooks.slots, handle);
	if (slot) {
		slot_revoke(slot);
		loop_await(loop, handle);
		slot_give_back(&loop->hooks.slots, slot);
	}
	pthread_mutex_unlock(&loop->lock);
	return slot ? 0 : slot_unknown(&loop->hooks.slots, call);
}

static void push(struct shmbell_loop *loop, struct hook *hook)
{
	struct hook *top = load_once(&loop->hooks.incoming);

	/* Pairs with taking the stack in admit(). */
	do
		hook->next_incoming = top;
	while (!compare_exchange(&loop->hooks.incoming, &top, hook));
	loop_wake(loop);
}

/* Whether @handle was valid. */
static bool set_active(struct shmbell_loop *loop, shmbell_hook handle, bool active)
{
	struct hook *hook = slot_find(&loop->hooks.slots, handle);
	uint64_t word = handle;

	if (!hook)
		return false;
	/* Writes even if nothing changes: it pairs with run_one() and with other callers of this. */
	while (!compare_exchange(&hook->slot.word, &word,
				 active ? word | SLOT_FLAGS : word & ~SLOT_ACTIVE))
		if ((word & ~SLOT_FLAGS) != handle)
			return false;
	if (active && !(word & SLOT_LISTED))
		push(loop, hook);
	return true;
}

static int change(struct shmbell_loop *loop, shmbell_hook handle, bool active, const char *call)
{
	int ret = loop_check(loop, call);

	return ret || set_active(loop, handle, active) ? ret :
							 slot_unknown(&loop->hooks.slots, call);
}

int shmbell_hook_activate(struct shmbell_loop *loop, shmbell_hook handle)
{
	return change(loop, handle, true, "activating a hook");
}

int shmbell_hook_deactivate(struct shmbell_loop *loop, shmbell_hook handle)
{
	return change(loop, handle, false, "deactivating a hook");
}

static void insert(struct hooks *hooks, struct hook *hook)
{
	struct hook *later;

	hook->listed_order = load_once(&hook->order);
	list_for_each_entry(later, &hooks->active, node)
		if (later->listed_order > hook->listed_order)
			break;
	list_add_tail(&hook->node, later ? &later->node : &hooks->active);
}

/* Put in their places the hooks that were activated, and those that took over a listed slot. */
static void admit(struct hooks *hooks)
{
	struct hook *hook, *next;

	list_for_each_entry_safe(hook, next, &hooks->active, node) {
		if (hook->listed_order != load_once(&hook->order)) {
			list_del(&hook->node);
			insert(hooks, hook);
		}
	}
	if (load_once(&hooks->incoming))
		for (hook = fetch_set(&hooks->incoming, NULL); hook; hook = hook->next_incoming)
			insert(hooks, hook);
}

static int run_one(struct shmbell_loop *loop, struct hook *hook)
{
	uint64_t handle = load_once(&hook->slot.word) & ~SLOT_FLAGS;
	int ret = 0;

	/* A destroy that this load misses waits for us, and so the members stay as they are. */
	loop_call_begin(loop, handle);
	if (load_ordered(&hook->slot.word) == (handle | SLOT_FLAGS) &&
	    hook->listed_order == load_once(&hook->order))
		ret = hook->callback(hook->context);
	if (ret < 0)
		set_active(loop, handle, false);
	loop_call_end(loop);
	return ret;
}

static void drop_inactive(struct hooks *hooks)
{
	struct hook *hook, *next;

	list_for_each_entry_safe(hook, next, &hooks->active, node) {
		uint64_t word = load_once(&hook->slot.word);

		/* Against set_active(): it finds the flag gone and pushes, or this fails. */
		if (!(word & SLOT_ACTIVE) &&
		    compare_exchange(&hook->slot.word, &word, word & ~SLOT_LISTED))
			list_del(&hook->node);
	}
}

static void allow_sleep(struct shmbell_loop *loop)
{
	private_drain(loop->wake_fd);
	/* A push comes before its wake, so we see every one whose wake we have just taken. */
	if (load_ordered(&loop->hooks.incoming))
		loop_wake(loop);
}

int hooks_run(struct shmbell_loop *loop, bool woken)
{
	struct hooks *hooks = &loop->hooks;
	int progressed = 0, ret = 0;
	struct hook *hook;

	admit(hooks);
	woken |= !list_empty(&hooks->active);
	list_for_each_entry(hook, &hooks->active, node) {
		ret = run_one(loop, hook);
		if (ret < 0)
			break;
		progressed += ret > 0;
	}
	drop_inactive(hooks);
	if (woken && list_empty(&hooks->active))
		allow_sleep(loop);
	return ret < 0 ? fail(-ret, "a loop's hook failed: %s", text_errno(-ret).s) : progressed;
}
