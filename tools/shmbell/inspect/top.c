// SPDX-License-Identifier: MIT
/* shmbell top: live rates. */
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "inspect.h"

#define FIRST_PERIOD_NS (250 * NS_PER_MS)
#define RATES "%5s %5s %5s %5s %7s %4s %5s"

#define HOME "\033[H"
#define CLEAR_LINE "\033[K"
#define CLEAR_BELOW "\033[J"

static const char help[] =
	"Usage: shmbell top [OPTION...] [ADDRESS]\n"
	"Show the rates of every rank, of one region or of all, until q or Ctrl-C.\n\n"
	"      --period TIME  between two frames (default: 1s)\n"
	"      --count N      end after N frames\n"
	"  -h, --help         show this text\n";

static struct cli_text rate(uint64_t now, uint64_t before, double seconds)
{
	return short_count(now > before ? (double)(now - before) / seconds : 0);
}

/* @old is the same rank, @seconds earlier, or NULL. */
static void print_rates(FILE *out, const struct shmbell_rank_info *now,
			const struct shmbell_rank_info *old, double seconds)
{
	char share[16];
	double waited;

	if (!old || !(old->flags & now->flags & SHMBELL_RANK_ACTIVITY) ||
	    old->generation != now->generation || old->pid != now->pid) {
		fprintf(out, RATES, "-", "-", "-", "-", "-", "-", "-");
		return;
	}
	waited = now->waited_ns > old->waited_ns ? (double)(now->waited_ns - old->waited_ns) : 0;
	waited /= seconds * NS_PER_S;
	snprintf(share, sizeof(share), "%.0f%%", waited < 1 ? 100 * waited : 100);
	fprintf(out, RATES, rate(now->messages_sent, old->messages_sent, seconds).text,
		rate(now->bytes_sent, old->bytes_sent, seconds).text,
		rate(now->messages_received, old->messages_received, seconds).text,
		rate(now->bytes_received, old->bytes_received, seconds).text,
		rate(now->sleeps, old->sleeps, seconds).text, share,
		short_count((double)now->queued).text);
}

static void print_region(FILE *out, const struct sample *now, const struct sample *old)
{
	double seconds = old ? (double)(now->time_ns - old->time_ns) / NS_PER_S : 0;

	print_summary(out, &now->info);
	print_pool_sums(out, &now->info);
	print_blame(out, &now->info, "");
	for (int rank = 0; rank < now->info.ranks; rank++) {
		const struct shmbell_rank_info *info = &now->info.rank[rank];

		if (info->state == SHMBELL_PEER_NEVER_HELD)
			continue;
		fprintf(out, "%4d %7s %-7s ", rank, pid_text(info->pid).text, rank_word(info));
		print_rates(out, info, old ? &old->info.rank[rank] : NULL, seconds);
		if (info->call[0])
			fprintf(out, " %s", info->call);
		if (info->peer >= 0)
			fprintf(out, " for %d", info->peer);
		fputc('\n', out);
	}
}

static void print_frame(FILE *out, const struct samples *now, const struct samples *old,
			const char *address)
{
	fprintf(out, "%4s %7s %-7s " RATES " %s\n", "RANK", "PID", "STATE", "OUT/s", "B/s", "IN/s",
		"B/s", "SLEEP/s", "WAIT", "QUEUE", "IN");
	for (size_t i = 0; i < now->count; i++) {
		fputc('\n', out);
		print_region(out, now->at[i], samples_find(old, now->at[i]->info.address));
	}
	if (!now->count && address)
		fprintf(out, "\nThere is no region %s.\n", shown_address(address).text);
	else if (!now->count)
		fputs("\nThere are no regions.\n", out);
}

/* Text that is built in memory. */
struct page {
	FILE *out;
	char *text;
	size_t bytes;
};

static void page_begin(struct page *page)
{
	page->out = open_memstream(&page->text, &page->bytes);
	if (!page->out)
		cli_fail("out of memory");
}

static void page_end(struct page *page)
{
	if (fclose(page->out))
		cli_fail("out of memory");
}

/* How many of a line's @bytes to show. No character takes more columns than it has bytes. */
static int fitting(const char *line, int bytes, int columns)
{
	if (bytes <= columns)
		return bytes;
	while (columns && (line[columns] & 0xc0) == 0x80)
		columns--;
	return columns;
}

/* Replace @frame by what draws it over the screen. The last of the @rows keeps the cursor. */
static void fit_to_screen(struct page *frame, int rows, int columns)
{
	struct page screen;
	int lines = 0;

	page_begin(&screen);
	fputs(HOME, screen.out);
	for (char *line = frame->text, *end; (end = strchr(line, '\n')); line = end + 1)
		if (++lines < rows)
			fprintf(screen.out, CLEAR_LINE "%.*s\n",
				fitting(line, (int)(end - line), columns), line);
	fputs(CLEAR_BELOW, screen.out);
	if (lines >= rows)
		fprintf(screen.out, "(%d more)", lines - rows + 1);
	page_end(&screen);
	free(frame->text);
	*frame = screen;
}

static void draw(const struct samples *now, const struct samples *old, const char *address)
{
	const char *terminal = getenv("TERM") ?: "dumb";
	struct winsize size;
	struct page frame;

	page_begin(&frame);
	print_frame(frame.out, now, old, address);
	page_end(&frame);
	if (strcmp(terminal, "dumb") != 0 && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
		fit_to_screen(&frame, size.ws_row ?: 24, size.ws_col ?: 80);
	else
		frame.text[frame.bytes++] = '\n'; /* in place of the NUL */
	if (fwrite(frame.text, 1, frame.bytes, stdout) != frame.bytes)
		cli_fail("cannot write to standard output: %s", strerror(errno));
	free(frame.text);
}

static bool quits_before(int64_t deadline)
{
	int key;

	do
		key = keyboard_read(deadline);
	while (key != EOF && key != 'q' && key != 'Q');
	return key != EOF;
}

static void watch(const char *address, int64_t period_ns, uint64_t count)
{
	int64_t next = cli_deadline(period_ns < FIRST_PERIOD_NS ? period_ns : FIRST_PERIOD_NS);
	struct samples old = { 0 };

	setvbuf(stdout, NULL, _IONBF, 0);
	samples_take(&old, address);
	keyboard_open();
	for (; count && !quits_before(next); count--) {
		struct samples now = { 0 };

		next = cli_deadline(period_ns);
		samples_take(&now, address);
		draw(&now, &old, address);
		samples_free(&old);
		old = now;
	}
	samples_free(&old);
}

int top_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "period", required_argument, NULL, 'p' },
		{ "count", required_argument, NULL, 'n' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	char address[SHMBELL_ADDRESS_BYTES] = "";
	int64_t period_ns = NS_PER_S;
	uint64_t count = UINT64_MAX;
	int option;

	while ((option = cli_option(argc, argv, ":h", options)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option == 'p')
			period_ns =
				cli_parse_time("--period", optarg, 10 * NS_PER_MS, 3600 * NS_PER_S);
		else
			count = cli_parse_count("--count", optarg, 1, INT64_MAX);
	}
	if (optind < argc)
		cli_address(argv[optind++], address);
	cli_no_more_arguments(argc, argv);
	watch(address[0] ? address : NULL, period_ns, count);
	return EXIT_SUCCESS;
}
