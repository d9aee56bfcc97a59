# SPDX-License-Identifier: MIT
# Judge one part's log: print its failures, its skips and a summary, and write the three counts to
# the file $COUNTS. Takes the variables part, programs (in the plan), status and seconds.

function fail(what, details) {
	failed++
	printf "FAIL %s\n%s", what, details
}

function skip(what, reason,  count, words) {
	skipped++
	if (reason !~ /^[a-z]+: lacks( [A-Z_]+)+$/) {
		printf "skip %s: %s\n", what, reason
		return
	}
	# There are hundreds of these, so each backend's get one line. The log has them all.
	count = split(reason, words, " ")
	disowned[words[1]]++
	for (; count > 2; count--)
		if (!lacking[words[1], words[count]]++)
			lacks[words[1]] = lacks[words[1]] " " words[count]
}

function end_program(code,  why) {
	if (code == 124)
		why = "ran out of time"
	else if (code > 128)
		why = "was killed by signal " code - 128
	else if (code == -1)
		why = "never ended"
	else if (!results)
		why = "ran no test"
	else if (plan != results)
		why = "reported " results " tests, but planned " (plan < 0 ? "none" : plan)
	else if (code && failed == failed_before)
		why = "exited with status " code
	else if (report)
		why = "left a sanitizer's report"
	if (why)
		fail(program " " why, report pending)
	program = ""
}

/^=== begin / {
	program = part "/" substr($0, 11)
	begun++
	results = 0
	plan = -1
	failed_before = failed
	pending = report = ""
	next
}

/^=== end / {
	end_program($3)
	next
}

program && /^1\.\.[0-9]+/ {
	plan = substr($1, 4) + 0
	next
}

program && /^(not )?ok( |$)/ {
	results++
	name = $0
	sub(/^(not )?ok *[0-9]* *(- )?(global\.)?/, "", name)
	if (/^not/)
		fail(program "/" name, pending)
	else if (match(name, / *# *[Ss][Kk][Ii][Pp] */))
		skip(program "/" substr(name, 1, RSTART - 1), substr(name, RSTART + RLENGTH))
	else
		passed++
	# Scripts explain a failure after its line, and the harness before.
	explaining = /^not/
	pending = ""
	next
}

/^#  RUN  / || /^# (FAILED|PASSED|Totals):/ {
	explaining = 0
}

/^$/ || /^TAP version/ || /^# +(RUN|OK|FAIL|Starting) / {
	next
}

/Sanitizer|runtime error:/ {
	report = report "    " $0 "\n"
}

{
	if (!program)
		outside = outside "    " $0 "\n"
	else if (explaining)
		print "    " $0
	else
		pending = pending "    " $0 "\n"
}

END {
	if (program)
		end_program(-1)
	if (status || begun != programs)
		fail(part " ran " begun + 0 " of " programs " programs and gave status " status, outside)
	for (scheme in disowned)
		printf "skip %d in %s: %s lacks%s\n", disowned[scheme], part, scheme, lacks[scheme]
	printf "%-11s %4d ok, %d not ok, %d skipped in %d s\n", part, passed, failed, skipped, seconds
	print passed + 0, failed + 0, skipped + 0 >ENVIRON["COUNTS"]
}
