# SPDX-License-Identifier: MIT
# awk -v out=FOLDER -f render.awk shmbell.7 pages HEADER...: write the man pages of section 3.
#
# A header is an opening comment, and then blocks between blank lines. A page gets the blocks that
# declare its functions, the types and constants that stand before those or that they mention, and
# the opening comment. The core header must come first: its types serve all.

BEGIN {
	WIDTH = 72
	GLUE = "~" # a space at which no line breaks
}

function emit(line) {
	print line >file
}

function escape(text) {
	gsub(/\\/, "\\e", text)
	gsub(/-/, "\\-", text)
	sub(GLUE "[*]/$", " */", text)
	return text ~ /^[.']/ ? "\\&" text : text
}

# One word of prose, with arguments in italics and other names in bold.
function marked(word,  font, name, before) {
	if (match(word, /@[a-z][a-z_]*/))
		font = "I"
	else if (match(word, /(shmbell|SHMBELL)_[A-Za-z0-9_*]*|-E[A-Z0-9][A-Z0-9]+/))
		font = "B"
	else
		return word ~ /^[.']/ ? "\\&" word : word
	before = substr(word, 1, RSTART - 1)
	name = substr(word, RSTART, RLENGTH)
	word = substr(word, RSTART + RLENGTH)
	sub(/^@/, "", name)
	return before "\\f" font escape(name) "\\fP" word
}

function prose(text,  words, count, i, word, line) {
	count = split(text, words, " ")
	for (i = 1; i <= count; i++) {
		word = marked(words[i])
		if (line != "" && length(line word) >= 78) {
			emit(line)
			line = ""
		}
		line = line (line == "" ? "" : " ") word
	}
	if (line != "")
		emit(line)
}

function item(tag, text) {
	emit(".TP")
	emit(".B " escape(tag))
	prose(text)
	fresh = 0
}

# Sentences that begin with "-ERROR:" become a list.
function paragraph(text,  tag, at) {
	text = ". " text
	while (text != ". ") {
		at = match(substr(text, 2), /[.] -E[A-Z0-9]+(, -E[A-Z0-9]+)*:/)
		tag = ""
		if (match(text, /^[.] -E[A-Z0-9]+(, -E[A-Z0-9]+)*:/))
			tag = substr(text, 3, RLENGTH - 3)
		if (!at)
			at = length(text)
		if (tag != "") {
			item(tag, substr(text, length(tag) + 5, at - length(tag) - 3))
		} else {
			if (!fresh)
				emit(".PP")
			prose(substr(text, 3, at - 1))
			fresh = 0
		}
		text = ". " substr(text, at + 3)
	}
}

function comment(text,  lines, count, i, pending, tag) {
	gsub(/\/\* ?| *\*\//, "", text)
	count = split(text "\n", lines, "\n")
	for (i = 1; i <= count; i++) {
		sub(/^ \* ?/, "", lines[i])
		if (lines[i] ~ /^[^ ]/) {
			pending = pending (pending == "" ? "" : " ") lines[i]
			continue
		}
		paragraph(pending)
		pending = ""
		if (split(lines[i], tag, " "))
			item(tag[1], substr(lines[i], length(tag[1]) + 3))
	}
}

function heading(request, title) {
	emit(request " " title)
	fresh = 1
}

# Code, broken at the separator where it is too wide.
function fold(first, later, text, separator,  parts, count, i, line) {
	count = split(text, parts, separator)
	line = first parts[1]
	for (i = 2; i <= count; i++) {
		if (length(line separator parts[i]) <= WIDTH) {
			line = line separator parts[i]
			continue
		}
		emit(escape(line (separator == " " ? "" : ",")))
		line = later parts[i]
	}
	emit(escape(line))
}

function remark(indent, text) {
	gsub(/\n *\*\/|\n *\*/, " ", text)
	sub(/ *(\*\/)? *$/, GLUE "*/", text)
	fold(indent, indent " * ", text, " ")
}

function code(text,  lines, count, i, line, indent) {
	gsub(/\t/, "    ", text)
	count = split(text, lines, "\n")
	for (i = 1; i < count; i++) {
		line = lines[i]
		match(line, /^ */)
		indent = substr(line, 1, RLENGTH)
		if (line ~ /^ *\/\*/) {
			while (line !~ /\*\/$/)
				line = line "\n" lines[++i]
			remark(indent, line)
			continue
		}
		if (length(line) > WIDTH && match(line, / \/\*.*/)) {
			line = substr(line, 1, RSTART - 1)
			remark(indent, substr(lines[i], RSTART + 1))
		}
		fold("", indent "        ", line, ", ")
	}
}

function end_block(  text, name) {
	text = pending
	pending = ""
	if (text == "" || text ~ /#(ifdef|endif|include|define SHMBELL_API)/)
		return
	block[++blocks] = text
	home[blocks] = header
	if (text !~ /SHMBELL_API/) {
		# The names that it defines.
		while (match(text, /#define [A-Z_0-9]+|struct [a-z_]+ [{]|typedef [^(;]*/)) {
			name = substr(text, RSTART, RLENGTH)
			text = substr(text, RSTART + RLENGTH)
			sub(/ [{]$/, "", name)
			sub(/.* /, "", name)
			defines[blocks] = defines[blocks] " " name
		}
		return
	}
	declares[blocks] = 1
	about[blocks] = substr(text, 1, index(text, "SHMBELL_API") - 1)
	while (match(text, /SHMBELL_API[^;]*;/)) {
		prototype = substr(text, RSTART + 12, RLENGTH - 12)
		text = substr(text, RSTART + RLENGTH)
		gsub(/[ \t\n]+/, " ", prototype)
		sub(/\* shmbell/, "*shmbell", prototype)
		match(prototype, /[a-z_0-9]+\(/)
		name = substr(prototype, RSTART, RLENGTH - 1)
		prototypes[name] = prototype
		block_of[name] = blocks
		members[blocks] = members[blocks] (members[blocks] == "" ? "" : ", ") name "()"
	}
}

function mentions(text, names,  list, count) {
	for (count = split(names, list, " "); count; count--)
		if (text ~ list[count] "[^A-Za-z0-9_]")
			return 1
	return 0
}

# Add to chosen[] the blocks of types that belong with the functions there. Gives how many.
function choose_types(own,  b, before, text, added, found) {
	for (b = 1; b <= blocks; b++) {
		if (!chosen[b] || !declares[b])
			continue
		text = text block[b]
		for (before = b - 1; home[before] == own && !declares[before]; before--)
			if (defines[before] != "")
				chosen[before] = ++found
	}
	do {
		added = 0
		for (b = 1; b <= blocks; b++) {
			if (declares[b] || chosen[b] < 0 || (home[b] != own && home[b] != core))
				continue
			if (chosen[b] || mentions(text, defines[b])) {
				text = text block[b]
				chosen[b] = -1
				added = ++found
			}
		}
	} while (added)
	return found
}

function see_also(own, page, text,  other, names) {
	heading(".SH", "SEE ALSO")
	for (other = 1; other <= pages; other++) {
		split(functions[other], names, " ")
		if (other != page &&
		    (home[block_of[names[1]]] == own || mentions(text, functions[other])))
			emit(".BR " names[1] " (3),")
	}
	emit(".BR shmbell (7)")
}

function render(page,  names, count, i, b, own, text) {
	count = split(functions[page], names, " ")
	own = home[block_of[names[1]]]
	file = out "/" names[1] ".3"
	split("", chosen)

	emit(".\\\" SPDX-License-Identifier: MIT")
	emit(".TH " toupper(names[1]) " 3 " date " shmbell")
	heading(".SH", "NAME")
	for (i = 1; i <= count; i++)
		emit(names[i] (i < count ? "," : ""))
	emit("\\- " summary[page])
	heading(".SH", "SYNOPSIS")
	emit(".nf")
	emit(".B #include <shmbell/" own ">")
	emit(".PP")
	for (i = 1; i <= count; i++) {
		if (home[block_of[names[i]]] != own || about[block_of[names[i]]] == "") {
			print "render.awk: " own " does not describe " names[i] >"/dev/stderr"
			exit 1
		}
		fold("", "        ", prototypes[names[i]], ", ")
	}
	emit(".fi")
	emit(".PP")
	emit("Compile and link with")
	emit(".BR \"pkg\\-config \\-\\-cflags \\-\\-libs shmbell\" .")

	heading(".SH", "DESCRIPTION")
	for (i = 1; i <= count; i++) {
		b = block_of[names[i]]
		if (chosen[b]++)
			continue
		if (count > 1)
			heading(".SS", members[b])
		comment(about[b])
		text = text about[b]
	}
	if (choose_types(own)) {
		heading(".SH", "TYPES AND CONSTANTS")
		emit(".nf")
		for (b = 1; b <= blocks; b++) {
			if (chosen[b] >= 0)
				continue
			if (!fresh)
				emit(".PP")
			code(block[b])
			fresh = 0
		}
		emit(".fi")
	}
	heading(".SH", "NOTES")
	comment(opening[own])
	if (own != core)
		paragraph("shmbell(7) gives the errors and rules that all calls share.")
	see_also(own, page, text)
	close(file)
}

FILENAME ~ /\.7$/ {
	if ($1 == ".TH")
		date = $4
	next
}

FILENAME !~ /\.h$/ {
	if (/^shmbell_/) {
		functions[++pages] = substr($0, 1, index($0, ":") - 1)
		summary[pages] = substr($0, index($0, ":") + 2)
	}
	next
}

FNR == 1 {
	pending = ""
	header = FILENAME
	sub(/.*\//, "", header)
	core = core == "" ? header : core
	next
}

/^#ifndef SHMBELL_.*_H$/ {
	opening[header] = pending
	pending = "#include"
}

{
	if ($0 == "")
		end_block()
	else
		pending = pending $0 "\n"
}

END {
	for (page = 1; page <= pages; page++)
		render(page)
}
