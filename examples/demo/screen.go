package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/ccmkit/ccmkit/internal/text"
)

// screen prints the story line by line. A terminal also keeps a live table
// below the last line; elsewhere the table is printed once, at the end.
type screen struct {
	out io.Writer
	// size is nil unless out is a terminal.
	size  func() (width, height int)
	start time.Time
	table []string
	// drawn is how many lines of the table are on the terminal.
	drawn int
}

func newScreen(out io.Writer) *screen {
	s := &screen{out: out, start: time.Now()}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		size := func() (width, height int) {
			width, height, _ = term.GetSize(int(file.Fd())) // What is no terminal has no size.
			return width, height
		}
		if width, _ := size(); width > 0 {
			s.size = size
		}
	}
	return s
}

// heading starts a part of the story.
func (s *screen) heading(format string, args ...any) {
	line := text.Line(fmt.Sprintf(format, args...))
	if s.size != nil {
		line = "\x1b[1m" + line + "\x1b[0m"
	}
	s.print("\n" + line + "\n")
}

// say prints a line with no time.
func (s *screen) say(format string, args ...any) {
	s.print(s.wrap("", fmt.Sprintf(format, args...)))
}

// log prints a line with the time since the start.
func (s *screen) log(format string, args ...any) {
	s.print(s.wrap(fmt.Sprintf("%6.1fs  ", time.Since(s.start).Seconds()), fmt.Sprintf(format, args...)))
}

// wrap breaks a line between words to fit a terminal, and indents it by its lead.
func (s *screen) wrap(lead, line string) string {
	line = text.Line(line)
	if s.size == nil {
		return lead + line + "\n"
	}
	width, _ := s.size()
	var wrapped strings.Builder
	for room := max(width-len(lead), 0); len(line) > room; {
		gap := strings.LastIndexByte(line[:room+1], ' ')
		if gap <= 0 {
			break
		}
		wrapped.WriteString(lead + line[:gap] + "\n")
		lead, line = strings.Repeat(" ", len(lead)), line[gap+1:]
	}
	return wrapped.String() + lead + line + "\n"
}

func (s *screen) setTable(lines []string) {
	if !slices.Equal(s.table, lines) {
		s.table = lines
		s.print("")
	}
}

// print puts lines above the table, in one write so that nothing flickers.
func (s *screen) print(lines string) {
	if s.size != nil {
		lines = s.erase() + lines + s.draw()
	}
	fmt.Fprint(s.out, lines)
}

func (s *screen) erase() string {
	if s.drawn == 0 {
		return ""
	}
	// A carriage return also covers the "^C" that a terminal echoes.
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", s.drawn)
}

// draw cuts the table to fit, since what wraps or scrolls away cannot be erased.
func (s *screen) draw() string {
	width, height := s.size()
	lines := append([]string{""}, s.table...)
	s.drawn = max(min(len(lines), height-1), 0)
	var drawing strings.Builder
	for _, line := range lines[:s.drawn] {
		drawing.WriteString(line[:min(len(line), width)] + "\n")
	}
	return drawing.String()
}

// close leaves the whole of the last table behind.
func (s *screen) close() {
	if len(s.table) > 0 {
		fmt.Fprint(s.out, s.erase()+"\n"+strings.Join(s.table, "\n")+"\n")
	}
}
