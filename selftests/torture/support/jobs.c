// SPDX-License-Identifier: MIT
/* A job has one living worker at most, and is finished; or with SHMBELL_REPORT, reported once. */
#include "worker.h"

union job_label {
	uint64_t tag;
	struct {
		uint64_t kind : 1, index : 63 - CONTENT_BITS, content : CONTENT_BITS;
	};
};

static bool has_ended(const struct life *life)
{
	return life->leaving || ledger->doomed[life->serial];
}

static struct life *life_at(shmbell_peer peer)
{
	return life_of((int)(uint32_t)peer, generation_of(peer));
}

void serve(struct worker *w, uint64_t mask)
{
	if (w->serving)
		OK(shmbell_leave_topic(w->g, w->serving));
	w->served_kind = below(w, 2);
	w->served_mask = mask;
	w->serving = shmbell_serve_topic(w->g, w->served_kind, mask);
	CHECK_GE(w->serving, 1);
}

bool dispatch(struct worker *w, void *data, size_t bytes, uint32_t content)
{
	union job_label label = { .kind = below(w, 2), .content = content };
	struct job *job;
	int result;

	label.index = ledger->jobs++;
	if (label.index >= MOST_JOBS)
		return false;
	job = &ledger->job[label.index];
	job->publisher = w->life;
	job->policy = below(w, 2) ? SHMBELL_RETRY : SHMBELL_REPORT;
	result = shmbell_dispatch(w->g, label.tag, data, bytes, job->policy, some_timeout(w));
	*(SUCCEEDS(result, 0) ? &job->dispatched : &job->refused) = true;
	return !result;
}

static struct job *job_of(const struct shmbell_frame *frame)
{
	union job_label label = { .tag = frame->status.tag };

	CHECK(label.index < MOST_JOBS);
	return &ledger->job[label.index];
}

void check_job(struct worker *w, struct held *held)
{
	const struct shmbell_frame *frame = &held->frame;
	struct job *job = held->job = job_of(frame);
	const struct life *before = atomic_exchange(&job->worker, w->life);
	bool retried = frame->flags & SHMBELL_FRAME_RETRIED;

	if (before && !has_ended(before))
		FAIL("two living workers have had job %td", job - ledger->job);
	if (job->finished)
		FAIL("job %td was finished, and has come again", job - ledger->job);
	job->finishing = false;
	CHECK(job->publisher == life_at(frame->status.peer));
	CHECK(!((frame->status.tag ^ w->served_kind) & w->served_mask));
	CHECK(retried || !before);
	CHECK(job->policy == SHMBELL_RETRY ? !(frame->flags & SHMBELL_FRAME_WRITABLE) : !retried);
	totals->jobs++;
	totals->retries += retried;
}

/* Its worker may have been killed before it wrote down that it had the job. */
void check_lost_job(struct worker *w, struct held *held)
{
	struct job *job = job_of(&held->frame);
	const struct life *worker = life_at(held->frame.status.peer);

	CHECK(job->publisher == w->life && job->policy == SHMBELL_REPORT);
	CHECK(has_ended(worker));
	CHECK(job->worker ? job->worker == worker : worker->taking);
	if (job->finished || atomic_exchange(&job->reported, true))
		FAIL("job %td is reported, and was finished or reported before", job - ledger->job);
	held->spoilt = job->finishing;
	totals->reports++;
}

void job_finishing(struct job *job, bool finishing)
{
	if (job)
		job->finishing = finishing;
}

void job_finished(struct job *job)
{
	if (job)
		job->finished = true;
}

static int killed_while_taking(void)
{
	int count = 0;

	for (int rank = 0; rank < ledger->config.ranks; rank++)
		for (int life = 0; life < LIVES; life++)
			count += ledger->life[rank][life].taking;
	return count;
}

/* A job with SHMBELL_REPORT goes unreported only if its worker and its publisher have both ended. */
void audit_jobs(void)
{
	int unseen = killed_while_taking();

	for (uint32_t index = 0; index < ledger->jobs && index < MOST_JOBS; index++) {
		const struct job *job = &ledger->job[index];
		const struct life *worker = job->worker;

		CHECK(!job->refused || !worker);
		if (!job->dispatched || job->finished || job->reported ||
		    (job->finishing && has_ended(worker)))
			continue;
		if (job->policy == SHMBELL_RETRY || !has_ended(job->publisher) ||
		    (worker ? !has_ended(worker) : --unseen < 0))
			FAIL("job %u with policy %d is lost; it had %s worker", index, job->policy,
			     worker ? "a" : "no");
	}
}
