// SPDX-License-Identifier: MIT
#include "backend/backend.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"

#define LOCK_SPINS 256
#define BREATHE_YIELDS 16

int group_init(struct shmbell_group *group, const char *address,
	       const struct shmbell_config *config)
{
	group->locking = !(config->flags & SHMBELL_ONE_THREAD);
	pthread_mutex_init(&group->lock, NULL);
	list_init(&group->requests);
	list_init(&group->waits);
	match_init(&group->match, config->store_bytes);
	text_escape(group->address, sizeof(group->address), address);
	return fork_mark_init(&group->mark);
}

void group_destroy(struct shmbell_group *group)
{
	match_destroy(&group->match);
	for (struct list *node = group->requests.next, *next; node != &group->requests;
	     node = next) {
		next = node->next;
		free(node);
	}
	pthread_mutex_destroy(&group->lock);
}

void group_set_activity(struct shmbell_group *group, struct activity *activity, uint32_t holder)
{
	group->activity = activity;
	group->match.activity = activity;
	*activity = (struct activity){ 0 };
	/* Pairs with the acquire of an observer, who ignores the rest until then. */
	store_release(&activity->holder, holder);
}

/* The count is only a hint to the holder, which stops spinning and lets go. */
void group_lock_contended(struct shmbell_group *group)
{
	int spins = LOCK_SPINS;

	fetch_add(&group->contenders, 1);
	while (spins && pthread_mutex_trylock(&group->lock)) {
		cpu_relax();
		spins--;
	}
	if (!spins)
		pthread_mutex_lock(&group->lock);
	fetch_add(&group->contenders, -1);
}

void group_breathe(struct shmbell_group *group)
{
	if (likely(!load_once(&group->contenders)))
		return;
	group_unlock(group);
	for (int i = 0; i < BREATHE_YIELDS && load_once(&group->contenders); i++)
		sched_yield();
	group_lock(group);
}

struct text group_peer_text(struct shmbell_group *group, shmbell_peer peer)
{
	ends_resolve(&group->match.ends, &peer);
	return text_rank(peer_rank(peer), group->ops->pid(group, peer));
}

const char *group_label(struct shmbell_group *group, int rank)
{
	uint32_t word = group->match.ends.rank[rank].holder.word;
	struct text *text = &group->labels[rank].text;

	if (text->s[0] && group->labels[rank].word == word)
		return text->s;
	group->labels[rank].word = word;
	if (word)
		*text = group_peer_text(group, rank);
	else
		snprintf(text->s, sizeof(text->s), "rank %d (never held)", rank);
	return text->s;
}

void group_update_holder(struct shmbell_group *group, int rank, const struct holder *holder)
{
	shmbell_peer dead = peer_make(rank, word_generation(holder_last_death(holder)));
	bool died = ends_update(&group->match.ends, rank, holder);

	activity_change(group->activity, died);
	if (died)
		log_at(SHMBELL_LOG_WARNING, "%s: %s died", group->address,
		       group_peer_text(group, dead).s);
	if (word_state(holder->word) != SHMBELL_HOLDER_DIED)
		log_at(SHMBELL_LOG_INFO, "%s: %s %s", group->address, group_label(group, rank),
		       word_held(holder->word) ? "joined" : "left");
	match_event(&group->match);
}

int group_peer_failed(struct shmbell_group *group, const char *call, int error, shmbell_peer peer)
{
	const char *what = error == -ECONNRESET ? "died" :
			   error == -EPIPE	? "left" :
			   error != -EPROTO	? "has had no such generation" :
			   group->features & SHMBELL_FEATURE_MEMORY ?
					      "put nonsense in shared memory" :
					      "sent nonsense";

	if (is_end(error))
		ends_tell(&group->match.ends, peer);
	error_set("%s on %s: %s %s", call, group->address, group_peer_text(group, peer).s, what);
	if (error == -EPROTO)
		log_at(SHMBELL_LOG_ERROR, "%s", shmbell_last_error());
	return error;
}

int group_wait_failed(const struct shmbell_group *group, const char *call, int error,
		      int64_t timeout_ns, const char *whom)
{
	if (error == -EAGAIN)
		error_join((const char *const[]){ call, " on ", group->address, " would wait for ",
						  whom, NULL });
	else if (error == -ETIMEDOUT)
		error_set("%s on %s timed out after %s waiting for %s", call, group->address,
			  text_time(timeout_ns).s, whom);
	else
		error_set("%s on %s was interrupted", call, group->address);
	return error;
}

int group_arm_refused(const struct shmbell_group *group)
{
	error_join((const char *const[]){ "arm on ", group->address,
					  ": something happened since the previous arm", NULL });
	return -EBUSY;
}

int group_take_bells(struct shmbell_group *group, int result, uint32_t *pending, uint32_t bells,
		     uint32_t *rung, int64_t timeout_ns)
{
	struct ends *ends = &group->match.ends;
	int rank;

	if (!result) {
		*rung = *pending & bells;
		*pending &= ~bells;
		return 0;
	}
	if (result != -ECONNRESET)
		return group_wait_failed(group, "wait", result, timeout_ns, "a bell");
	rank = rankset_next(&ends->unwaited, 0);
	rankset_remove(&ends->unwaited, rank);
	return group_peer_failed(group, "wait", result,
				 peer_make(rank, word_generation(ends->rank[rank].death)));
}
