// Package text makes words from users and clouds safe to show.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns s as one line that a terminal only prints: line breaks and tabs
// become spaces, and other unprintable characters become their Go escapes.
func Line(s string) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case unicode.IsSpace(r):
			b.WriteByte(' ')
		case unicode.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Gloss returns our word for a state, followed by the cloud's if that says more.
func Gloss(ours, theirs string) string {
	if theirs == "" || strings.EqualFold(ours, theirs) {
		return ours
	}
	return ours + " (" + theirs + ")"
}

// Cut shortens s to at most limit bytes without splitting a character. It drops
// the middle, since an error starts with its subject and ends with its remedy.
func Cut(s string, limit int) string {
	const gap = " ... "
	if len(s) <= limit {
		return s
	}
	if limit < len(gap) {
		return ""
	}
	keep := limit - len(gap)
	head, tail := keep-keep/3, len(s)-keep/3
	for head > 0 && !utf8.RuneStart(s[head]) {
		head--
	}
	for tail < len(s) && !utf8.RuneStart(s[tail]) {
		tail++
	}
	return s[:head] + gap + s[tail:]
}
