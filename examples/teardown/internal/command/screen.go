package command

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

const (
	eraseBelow = "\x1b[J"
	// With wrapping off, a line takes one row whatever its width.
	wrapOff = "\x1b[?7l"
	wrapOn  = "\x1b[?7h"
)

// screen is an output that, on a terminal, ends in a block which can be redrawn.
type screen struct {
	w io.Writer
	// height is nil unless the output is a terminal.
	height func() int
	block  []string
}

func newScreen(w io.Writer) *screen {
	s := &screen{w: w}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		s.height = func() int {
			if _, height, err := term.GetSize(int(file.Fd())); err == nil && height > 0 {
				return height
			}
			return 24
		}
	}
	return s
}

func (s *screen) live() bool { return s.height != nil }

// print writes whole lines above the block.
func (s *screen) print(lines string) { s.write(lines, s.block) }

// draw replaces the block.
func (s *screen) draw(block []string) {
	// The cursor cannot go back to a row that has scrolled away.
	s.write("", block[:min(len(block), s.height()-1)])
}

// write makes one write, so that nothing flickers and no mode is left changed.
func (s *screen) write(lines string, block []string) {
	if len(s.block) > 0 {
		lines = fmt.Sprintf("\r\x1b[%dA%s%s", len(s.block), eraseBelow, lines)
	}
	if len(block) > 0 {
		lines += wrapOff + strings.Join(block, "\n") + "\n" + wrapOn
	}
	s.block = block
	fmt.Fprint(s.w, lines)
}
