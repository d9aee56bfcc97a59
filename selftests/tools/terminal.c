// SPDX-License-Identifier: MIT
/* The command on a terminal: keys, hang-ups, job control and progress. */
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kselftest_harness.h>

#define PATIENCE_MS 20000
#define CTRL_C "\003"
#define CTRL_Z "\032"

/* A rank that counts its SIGINTs, and gives the count at a SIGUSR1. */
#define COUNTER                                                 \
	"sh -c 'n=0; trap \"n=\\$((n + 1)); echo caught\" INT;" \
	"trap \"echo count=\\$n; exit 0\" USR1; echo ready;"    \
	"while :; do sleep 0.01; done'"

#define SLEEPER "sh -c 'echo ready; exec sleep 600'"

struct terminal {
	int master;
	pid_t shell;
	char screen[1 << 16];
	size_t used, seen;
};

/* Run @script as a session leader, with the command on its PATH and a fresh address in $A. */
static bool start(struct terminal *terminal, const char *script)
{
	static const char preamble[] = "PATH=${O:?}:$PATH "
				       "A=${SHMBELL_TEST_SCHEME:-memfd:}terminal-$$; eval \"$1\"";

	terminal->used = terminal->seen = 0;
	terminal->screen[0] = '\0';
	terminal->shell = forkpty(&terminal->master, NULL, NULL, NULL);
	if (!terminal->shell) {
		for (int number = 1; number < NSIG; number++)
			signal(number, SIG_DFL);
		execl("/bin/sh", "sh", "-c", preamble, "sh", script, NULL);
		_exit(127);
	}
	return terminal->shell > 0;
}

static bool read_more(struct terminal *terminal)
{
	struct pollfd output = { terminal->master, POLLIN, 0 };
	ssize_t bytes;

	if (poll(&output, 1, PATIENCE_MS) != 1)
		return false;
	bytes = read(terminal->master, terminal->screen + terminal->used,
		     sizeof(terminal->screen) - terminal->used - 1);
	if (bytes <= 0)
		return false;
	terminal->used += bytes;
	terminal->screen[terminal->used] = '\0';
	return true;
}

/* Wait for @text to appear after the text that was last waited for. */
static bool shows(struct terminal *terminal, const char *text)
{
	const char *found;

	while (!(found = strstr(terminal->screen + terminal->seen, text))) {
		if (!read_more(terminal)) {
			printf("# the screen lacks '%s':\n%s\n", text, terminal->screen);
			return false;
		}
	}
	terminal->seen = found + strlen(text) - terminal->screen;
	return true;
}

static bool type(struct terminal *terminal, const char *keys)
{
	return write(terminal->master, keys, strlen(keys)) == (ssize_t)strlen(keys);
}

/* Wait until a process that is not our child has stopped. */
static bool stops(long pid)
{
	char path[48], stat[256];

	snprintf(path, sizeof(path), "/proc/%ld/stat", pid);
	for (int ms = 0; ms < PATIENCE_MS; ms++) {
		FILE *file = fopen(path, "re");
		bool stopped;

		if (!file)
			return false;
		stopped = fgets(stat, sizeof(stat), file) && strstr(stat, ") T ");
		fclose(file);
		if (stopped)
			return true;
		poll(NULL, 0, 1);
	}
	return false;
}

static int reap(struct terminal *terminal)
{
	int how = -1;

	waitpid(terminal->shell, &how, 0);
	terminal->shell = 0;
	return how;
}

/* Read until nobody has the terminal open, and return how the shell ended. */
static int finish(struct terminal *terminal)
{
	int how;

	while (read_more(terminal))
		;
	how = reap(terminal);
	close(terminal->master);
	return how;
}

FIXTURE(on)
{
	struct terminal terminal;
};

FIXTURE_SETUP(on)
{
}

FIXTURE_TEARDOWN(on)
{
	if (self->terminal.shell > 0)
		kill(-self->terminal.shell, SIGKILL);
}

TEST_F(on, rank_0_reads_the_terminal)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(
		start(t, "shmbell run -n 2 sh -c 'read -r x; echo \"$SHMBELL_RANK got <$x>\"'"));
	ASSERT_TRUE(shows(t, "1 got <>"));
	ASSERT_TRUE(type(t, "words\n"));
	ASSERT_TRUE(shows(t, "0 got <words>"));
	ASSERT_EQ(0, finish(t));
}

/* The launcher is held up, so that a second SIGINT could not merge with the first. */
TEST_F(on, ctrl_c_is_not_doubled)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "exec shmbell run -n 1 " COUNTER));
	ASSERT_TRUE(shows(t, "ready"));
	ASSERT_EQ(0, kill(t->shell, SIGSTOP));
	ASSERT_EQ(t->shell, waitpid(t->shell, NULL, WUNTRACED));
	ASSERT_TRUE(type(t, CTRL_C));
	ASSERT_TRUE(shows(t, "caught"));
	ASSERT_EQ(0, kill(t->shell, SIGCONT));
	ASSERT_EQ(0, kill(t->shell, SIGUSR1));
	ASSERT_TRUE(shows(t, "count=1"));
	ASSERT_EQ(0, finish(t));
}

TEST_F(on, ctrl_c_reaches_a_rank_in_another_session)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "exec shmbell run -n 1 setsid " COUNTER));
	ASSERT_TRUE(shows(t, "ready"));
	ASSERT_TRUE(type(t, CTRL_C));
	ASSERT_TRUE(shows(t, "caught"));
	ASSERT_EQ(0, kill(t->shell, SIGUSR1));
	ASSERT_TRUE(shows(t, "count=1"));
	ASSERT_EQ(0, finish(t));
}

static void interrupt_a_restartable_job(struct __test_metadata *_metadata, struct terminal *t)
{
	ASSERT_TRUE(start(t, "exec shmbell run -n 1 --restart cat"));
	ASSERT_TRUE(type(t, "echo\n"));
	ASSERT_TRUE(shows(t, "echo\r\necho\r\n"));
	ASSERT_TRUE(type(t, CTRL_C));
	ASSERT_TRUE(shows(t, "was killed by SIGINT\r\n"));
	ASSERT_EQ(W_EXITCODE(0, SIGINT), finish(t));
}

/* The rank's death races with the launcher's news of the key. */
TEST_F(on, ctrl_c_restarts_nobody)
{
	for (int round = 0; round < 30; round++)
		interrupt_a_restartable_job(_metadata, &self->terminal);
}

TEST_F(on, ctrl_z_stops_the_job_and_fg_resumes_it)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "set -m; shmbell run -n 1 sh -c 'echo $$; read -r x; echo \"<$x>\"';"
			     "echo stopped; read -r x; echo \"[$x]\"; fg"));
	ASSERT_TRUE(shows(t, "\n"));
	ASSERT_TRUE(type(t, CTRL_Z));
	ASSERT_TRUE(shows(t, "stopped"));
	ASSERT_TRUE(stops(strtol(t->screen, NULL, 10)));
	ASSERT_TRUE(type(t, "shell\nrank\n"));
	ASSERT_TRUE(shows(t, "[shell]"));
	ASSERT_TRUE(shows(t, "<rank>"));
	ASSERT_EQ(0, finish(t));
}

TEST_F(on, a_hang_up_ends_the_job)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "exec shmbell run -n 1 " SLEEPER));
	ASSERT_TRUE(shows(t, "ready"));
	ASSERT_EQ(0, close(t->master));
	ASSERT_EQ(W_EXITCODE(128 + SIGHUP, 0), reap(t));
}

TEST_F(on, failures_are_reported_under_tostop)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "stty tostop; shmbell run -n 1 false"));
	ASSERT_TRUE(shows(t, "exited with status 1"));
	ASSERT_EQ(W_EXITCODE(1, 0), finish(t));
}

TEST_F(on, send_shows_progress)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "{ read -r x; shmbell recv -q $A >/dev/null &"
			     "head -c 1572864 /dev/zero; read -r x; } | shmbell send $A"));
	ASSERT_TRUE(shows(t, "\rwaiting for the receiver"));
	ASSERT_TRUE(type(t, "\n"));
	ASSERT_TRUE(shows(t, "\rsent 1.5 MiB in "));
	ASSERT_TRUE(type(t, "\n"));
	ASSERT_TRUE(shows(t, "\rsent 1.5 MiB in "));
	ASSERT_EQ(0, finish(t));
	ASSERT_EQ('\n', t->screen[t->used - 1]);
	ASSERT_EQ(NULL, strstr(t->screen, "received"));
}

TEST_F(on, recv_shows_progress)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "shmbell send $A & shmbell recv $A >/dev/null; wait"));
	ASSERT_TRUE(shows(t, "\rreceived 0 B in "));
	ASSERT_EQ(0, finish(t));
}

TEST_F(on, progress_makes_way_for_an_error)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(
		start(t, "{ read -r x; shmbell send $A <&- 2>&-; } | shmbell recv $A >/dev/null"));
	ASSERT_TRUE(shows(t, "\rwaiting for the sender"));
	ASSERT_TRUE(type(t, "\n"));
	ASSERT_TRUE(shows(t, "            \rshmbell recv: the stream was cut"));
	ASSERT_EQ(W_EXITCODE(1, 0), finish(t));
}

TEST_F(on, progress_keeps_out_of_data)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "shmbell recv $A & shmbell send $A; wait"));
	ASSERT_TRUE(type(t, "typed\n\004"));
	ASSERT_EQ(0, finish(t));
	ASSERT_STREQ("typed\r\ntyped\r\n", t->screen);
}

TEST_F(on, a_background_job_shows_no_progress)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "set -m; shmbell send $A </dev/null & shmbell recv -q $A >/dev/null;"
			     "wait $!"));
	ASSERT_EQ(0, finish(t));
	ASSERT_EQ(NULL, strstr(t->screen, "sent"));
}

TEST_F(on, ctrl_c_cuts_a_stream)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "trap : INT; shmbell recv $A & shmbell send $A; wait $!"));
	ASSERT_TRUE(type(t, "typed\n"));
	ASSERT_TRUE(shows(t, "typed\r\ntyped\r\n"));
	ASSERT_TRUE(type(t, CTRL_C));
	ASSERT_TRUE(shows(t, "shmbell recv: the stream was cut after 6 B"));
	ASSERT_EQ(W_EXITCODE(1, 0), finish(t));
}

#define TOP "shmbell top --period 10ms $A"
#define FRAME "There is no region"

static bool takes_lines(const struct terminal *terminal)
{
	struct termios modes;

	return !tcgetattr(terminal->master, &modes) && (modes.c_lflag & ICANON) &&
	       (modes.c_lflag & ECHO);
}

TEST_F(on, q_quits_top)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "modes=$(stty -g); shmbell top --period 1h $A &&"
			     "[ \"$(stty -g)\" = \"$modes\" ]"));
	ASSERT_TRUE(shows(t, FRAME));
	ASSERT_FALSE(takes_lines(t));
	ASSERT_TRUE(type(t, "xq"));
	ASSERT_EQ(0, finish(t));
}

static void kill_top(struct __test_metadata *_metadata, struct terminal *t, int signal)
{
	ASSERT_TRUE(start(t, "ulimit -c 0; exec " TOP));
	ASSERT_TRUE(shows(t, FRAME));
	ASSERT_FALSE(takes_lines(t));
	ASSERT_EQ(0, kill(t->shell, signal));
	while (read_more(t))
		;
	ASSERT_TRUE(takes_lines(t));
	ASSERT_EQ(signal, WTERMSIG(finish(t)));
}

TEST_F(on, top_restores_the_terminal_at_any_signal)
{
	const int signals[] = { SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGPIPE, SIGUSR1, SIGABRT };

	for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++)
		kill_top(_metadata, &self->terminal, signals[i]);
}

TEST_F(on, top_restores_the_terminal_at_its_last_frame_and_at_an_error)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "modes=$(stty -g); " TOP " --count 1 && ! " TOP " 1</dev/tty &&"
			     "[ \"$(stty -g)\" = \"$modes\" ]"));
	ASSERT_TRUE(shows(t, "cannot write to standard output"));
	ASSERT_EQ(0, finish(t));
}

TEST_F(on, top_lets_go_of_the_terminal_over_ctrl_z_and_in_the_background)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(start(t, "set -m; " TOP "; echo stopped; read -r x; bg; read -r x;"
			     "echo \"[$x]\"; fg"));
	ASSERT_TRUE(shows(t, FRAME));
	ASSERT_TRUE(type(t, CTRL_Z));
	ASSERT_TRUE(shows(t, "stopped"));
	ASSERT_TRUE(takes_lines(t));
	ASSERT_TRUE(type(t, "\n"));
	ASSERT_TRUE(shows(t, FRAME));
	ASSERT_TRUE(takes_lines(t));
	ASSERT_TRUE(type(t, "quiet\n"));
	ASSERT_TRUE(shows(t, "[quiet]"));
	ASSERT_TRUE(type(t, "q"));
	ASSERT_EQ(0, finish(t));
}

TEST_F(on, top_leaves_the_keys_to_a_pager)
{
	struct terminal *t = &self->terminal;

	ASSERT_TRUE(
		start(t, TOP " | { read -r x; echo paging; read -r x </dev/tty; echo \"[$x]\"; }"));
	ASSERT_TRUE(shows(t, "paging"));
	ASSERT_TRUE(takes_lines(t));
	ASSERT_TRUE(type(t, "q\n"));
	ASSERT_TRUE(shows(t, "[q]"));
	ASSERT_EQ(0, finish(t));
}

TEST_HARNESS_MAIN
