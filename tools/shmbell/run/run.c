// SPDX-License-Identifier: MIT
/* shmbell run: the options, and the launcher. job.h shows the processes. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../cli.h"
#include "family.h"
#include "job.h"
#include "tracer.h"

static const char usage[] =
	"Usage: shmbell run -n N [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
	"Start N ranks of PROGRAM, with SHMBELL_ADDRESS, SHMBELL_RANK and SHMBELL_RANKS set.\n"
	"When one fails, end the others. Rank 0 reads standard input.\n"
	"\n"
	"  -n N, -np N       the number of ranks, 1 to 256\n"
	"      --address A   the group's address (default: a fresh name)\n"
	"      --ranks TOTAL, --first-rank K\n"
	"                    start ranks K to K+N-1 of TOTAL; other launchers start the rest.\n"
	"                    TOTAL is at most 256, or 4096 at a ucx: address\n"
	"      --bind        pin each rank to one of the allowed CPUs, in turn\n"
	"      --restart     start a failed rank again\n"
	"      --keep-going  let the others finish without a failed rank\n"
	"      --grace TIME  the time from SIGTERM to SIGKILL (default: 5s)\n"
	"      --trace FILE  record the ranks' counters: JSON for Perfetto, or CSV for FILE.csv\n"
	"      --trace-period TIME, --trace-counters PATTERN\n"
	"                    as --period and --counters of 'shmbell collect'\n"
	"  -h, --help        show this text\n"
	"\n"
	"Exit status: that of the rank that failed first, or 128 plus its signal;\n"
	"126 if PROGRAM cannot be run, 127 if it is not found, 2 for wrong usage.\n";

static void set_environment(const struct job_config *config, const char *address)
{
	char fresh[64], resolved[SHMBELL_ADDRESS_BYTES], ranks[16];

	/* The clock tells apart launchers that have the same pid in different containers. */
	snprintf(fresh, sizeof(fresh), "run-%d-%" PRIx64, getpid(), (uint64_t)cli_now_ns());
	/* With its scheme, so that loading the module cannot split the group. */
	cli_address(address ? address : fresh, resolved);
	snprintf(ranks, sizeof(ranks), "%d", config->all_ranks);
	/* Launchers that each start a part of a job have no name for it in common. */
	if (setenv("SHMBELL_ADDRESS", resolved, 1) || setenv("SHMBELL_RANKS", ranks, 1) ||
	    (config->ranks == config->all_ranks ? setenv("SHMBELL_RUN_ID", fresh, 1) :
						  unsetenv("SHMBELL_RUN_ID")))
		cli_fail("cannot set the environment: %s", strerror(errno));
}

/* Returns a signalfd, which after a fork gives each process its own signals. */
static int catch_signals(sigset_t *old_mask)
{
	static const int forwarded[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 };
	const struct sigaction child = { .sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP };
	struct sigaction action;
	sigset_t set;
	int fd;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigaction(SIGCHLD, &child, NULL);
	/* What our parent had us ignore, as nohup does, stays ignored. */
	for (size_t i = 0; i < ARRAY_SIZE(forwarded); i++)
		if (!sigaction(forwarded[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&set, forwarded[i]);
	fd = signalfd(-1, &set, SFD_CLOEXEC);
	if (fd < 0)
		cli_fail("cannot catch signals: %s", strerror(errno));
	sigaddset(&set, SIGPIPE);
	sigprocmask(SIG_BLOCK, &set, old_mask);
	return fd;
}

static pid_t launcher;
static int unwritable;

/*
 * Once the launcher is dead, a stalled standard error must not keep the keeper from its work. Closing
 * it would leave its number to the next file.
 */
static void drop_messages(int signal)
{
	(void)signal;
	if (getppid() != launcher)
		dup2(unwritable, STDERR_FILENO);
}

static int keep(const struct job_config *config, int signals, int relay)
{
	const struct sigaction drop = { .sa_handler = drop_messages, .sa_flags = SA_RESTART };
	sigset_t set;

	launcher = config->launcher;
	unwritable = relay;
	sigaction(SIGCONT, &drop, NULL);
	prctl(PR_SET_PDEATHSIG, SIGCONT);

	/* The keeper writes to the terminal from a background process group. */
	sigemptyset(&set);
	sigaddset(&set, SIGTTOU);
	sigprocmask(SIG_BLOCK, &set, NULL);
	if (config->process_group)
		setpgid(0, 0);
	prctl(PR_SET_NAME, "rank-keeper"); /* killing "shmbell" by name should not take us both */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	return job_run(config, signals, relay);
}

static bool reached_group(const struct signalfd_siginfo *info)
{
	/* Keys signal the whole foreground group; a hang-up signals only the session leader. */
	return info->ssi_code == SI_KERNEL && (info->ssi_signo != SIGHUP || getsid(0) != getpid());
}

/* Returns how the keeper ended. */
static int relay_signals(pid_t keeper, int signals, int relay, bool *interrupted)
{
	struct signalfd_siginfo info;
	struct relayed_signal signal;
	int how = 0;

	while (!waitpid(keeper, &how, WNOHANG)) {
		if (read(signals, &info, sizeof(info)) != sizeof(info))
			continue;
		*interrupted |= info.ssi_signo == SIGINT;
		signal.number = info.ssi_signo;
		signal.reached_group = reached_group(&info);
		if (write(relay, &signal, sizeof(signal)) < 0 && errno != EPIPE)
			cli_error("cannot forward a signal: %s", strerror(errno));
	}
	return how;
}

static bool is_not_among(pid_t pid, const void *family)
{
	return !family_find(family, pid);
}

static int launch(struct job_config *config, struct tracer *tracer)
{
	/* Children from before our exec, such as a shell's >(tee log), are not the job's. */
	struct family inherited = family_list();
	int signals = catch_signals(&config->mask), relay[2], how;
	bool interrupted = false, traced;
	pid_t keeper;

	config->launcher = getpid();
	config->process_group = getpgrp();
	if (prctl(PR_SET_CHILD_SUBREAPER, 1) || pipe2(relay, O_CLOEXEC))
		cli_fail("cannot start the job: %s", strerror(errno));
	keeper = fork();
	if (keeper < 0)
		cli_fail("cannot start the job: %s", strerror(errno));
	if (!keeper) {
		close(relay[1]);
		tracer_disown(tracer);
		_exit(keep(config, signals, relay[0]));
	}
	close(relay[0]);
	tracer_start(tracer);

	how = relay_signals(keeper, signals, relay[1], &interrupted);
	if (WIFSIGNALED(how)) {
		family_kill(is_not_among, &inherited);
		cli_error("the ranks' keeper (pid %d) was killed, and the ranks with it", keeper);
	}
	free(inherited.members);
	traced = tracer_finish(tracer, how != 0);
	if (WIFSIGNALED(how))
		return EXIT_SIGNAL(WTERMSIG(how));

	/* A shell script stops at Ctrl-C only if its command dies of it. */
	if (interrupted && WEXITSTATUS(how) == EXIT_SIGNAL(SIGINT)) {
		raise(SIGINT);
		sigprocmask(SIG_SETMASK, &config->mask, NULL);
	}
	return WEXITSTATUS(how) || traced ? WEXITSTATUS(how) : EXIT_FAILURE;
}

static void check_ranks(struct job_config *config, const char *address)
{
	if (!config->ranks)
		cli_usage_error("no number of ranks given; use -n N");
	if (config->first_rank && !config->all_ranks)
		cli_usage_error("--first-rank needs --ranks TOTAL");
	if (!config->all_ranks)
		config->all_ranks = config->ranks;
	if (config->first_rank + config->ranks > config->all_ranks)
		cli_usage_error("-n %d from rank %d reaches rank %d, but --ranks is %d",
				config->ranks, config->first_rank,
				config->first_rank + config->ranks - 1, config->all_ranks);
	if (config->ranks < config->all_ranks && !address)
		cli_usage_error("other launchers cannot find a fresh name; give all one --address");
	if (address && config->all_ranks > MAX_RANKS &&
	    strncmp(address, "ucx:", strlen("ucx:")) != 0)
		cli_usage_error("--ranks is %d, and only ucx:HOST:PORT takes more than %d",
				config->all_ranks, MAX_RANKS);
}

/* To getopt, mpirun's -np is -n with the value "p". */
static int parse_ranks(int argc, char **argv)
{
	if (optarg == argv[optind - 1] || strcmp(argv[optind - 1], "-np") != 0)
		return (int)cli_parse_count("-n", optarg, 1, MAX_RANKS);
	if (optind == argc)
		cli_usage_error("option '-np' needs a value");
	return (int)cli_parse_count("-np", argv[optind++], 1, MAX_RANKS);
}

int run_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "address", required_argument, NULL, 'a' },
		{ "bind", no_argument, NULL, 'b' },
		{ "first-rank", required_argument, NULL, 'f' },
		{ "grace", required_argument, NULL, 'g' },
		{ "help", no_argument, NULL, 'h' },
		{ "keep-going", no_argument, NULL, 'k' },
		{ "ranks", required_argument, NULL, 'N' },
		{ "restart", no_argument, NULL, 'r' },
		{ "trace", required_argument, NULL, 't' },
		{ "trace-counters", required_argument, NULL, 'c' },
		{ "trace-period", required_argument, NULL, 'p' },
		{ 0 },
	};
	struct job_config config = { .grace_ns = 5 * NS_PER_S };
	struct tracer tracer = { 0 };
	const char *address = NULL;
	bool bind = false;
	int option;

	while ((option = cli_option(argc, argv, "+:hn:", options)) != -1) {
		switch (option) {
		case 'a':
			address = optarg;
			break;
		case 'b':
			bind = true;
			break;
		case 'c':
			collect_add_pattern(&tracer.config, "--trace-counters", optarg);
			break;
		case 'f':
			config.first_rank =
				(int)cli_parse_count("--first-rank", optarg, 0, MAX_JOB_RANKS - 1);
			break;
		case 'g':
			config.grace_ns =
				cli_parse_time("--grace", optarg, 0, NS_PER_S * 3600 * 24);
			break;
		case 'h':
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		case 'k':
			config.keep_going = true;
			break;
		case 'n':
			config.ranks = parse_ranks(argc, argv);
			break;
		case 'N':
			config.all_ranks =
				(int)cli_parse_count("--ranks", optarg, 1, MAX_JOB_RANKS);
			break;
		case 'p':
			collect_set_period(&tracer.config, "--trace-period", optarg);
			break;
		case 'r':
			config.restart = true;
			break;
		case 't':
			if (!strcmp(optarg, "-"))
				cli_usage_error(
					"--trace needs a file; standard output is the ranks'");
			tracer.config.path = optarg;
			break;
		}
	}
	check_ranks(&config, address);
	if (optind == argc)
		cli_usage_error("no program given");
	if (!tracer.config.path && (tracer.config.period_us || tracer.config.pattern_count))
		cli_usage_error("--trace-period and --trace-counters need --trace FILE");
	config.program = argv + optind;
	set_environment(&config, address);
	if (bind)
		spawn_find_cpus(&config);
	tracer_open(&tracer);
	return launch(&config, &tracer);
}
