package teardowncmd

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/text"
	"github.com/ccmkit/ccmkit/internal/timing"
	"github.com/ccmkit/ccmkit/teardown"
)

const (
	redrawEvery = 200 * time.Millisecond
	maxShown    = 10
	barWidth    = 24
)

// progress prints a line for each event. On a terminal it prints only those that
// matter afterwards, and keeps what is under way in a block below them.
type progress struct {
	target       target
	stallTimeout time.Duration
	began        time.Time

	mu     sync.Mutex
	screen *screen
	// planned is how many resources the plan deletes.
	planned, deleted, remaining int
	// started means that a delete was sent.
	started  bool
	underWay map[cloudprovider.ResourceRef]activity
}

type activity struct {
	what  string
	since time.Time
}

func newProgress(w io.Writer, target target, stallTimeout time.Duration) *progress {
	return &progress{
		target:       target,
		stallTimeout: stallTimeout,
		began:        time.Now(),
		screen:       newScreen(w),
		underWay:     map[cloudprovider.ResourceRef]activity{},
	}
}

func (p *progress) elapsed() time.Duration { return time.Since(p.began) }

// start keeps the block up to date until stop is called, which removes it.
func (p *progress) start() (stop func()) {
	if !p.screen.live() {
		return func() {}
	}
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for {
			p.mu.Lock()
			p.screen.draw(p.block())
			p.mu.Unlock()
			select {
			case <-timing.After(redrawEvery):
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		drawing.Wait()
		p.screen.draw(nil)
	}
}

func (p *progress) observe(e teardown.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deleted, p.remaining = e.Deleted, e.Remaining
	ref := e.Resource.ResourceRef
	switch e.Type {
	case teardown.EventPlanned:
		plan := planText(p.target, sortedPlan(*e.Plan))
		if p.planned = len(e.Plan.Delete); p.planned > 0 {
			plan += "\n"
		}
		p.screen.print(plan)
	case teardown.EventDeleting:
		p.started = true
		p.begin("deleting", e)
	case teardown.EventInUse:
		p.begin("in use", e)
	case teardown.EventDeleted:
		delete(p.underWay, ref)
		p.line("deleted", e, "")
	case teardown.EventRefused:
		delete(p.underWay, ref)
		p.line("refused", e, "")
	case teardown.EventRetrying:
		p.line("retrying", e, "")
	case teardown.EventFound:
		p.line("found", e, whyDeleted(e.Resource))
	case teardown.EventSpared:
		delete(p.underWay, ref)
		p.line("spared", e, cmp.Or(e.Resource.Evidence, "its marks have changed"))
	case teardown.EventBlocking:
		p.line("blocking", e, fmt.Sprintf("it is kept; waiting up to %v for it to go", p.stallTimeout))
	}
}

// begin notes what a resource is going through.
func (p *progress) begin(what string, e teardown.Event) {
	ref := e.Resource.ResourceRef
	p.underWay[ref] = activity{what: what, since: cmp.Or(p.underWay[ref].since, time.Now())}
	if !p.screen.live() {
		p.line(what, e, "")
	}
}

func (p *progress) line(what string, e teardown.Event, detail string) {
	var parts []string
	if e.Resource.ID != "" {
		parts = append(parts, e.Resource.String())
	}
	if detail = cmp.Or(detail, message(e.Err)); detail != "" {
		parts = append(parts, detail)
	}
	p.screen.print(clocked(p.elapsed(), what, strings.Join(parts, ": ")) + "\n")
}

func clocked(d time.Duration, what, subject string) string {
	seconds := int(d.Seconds())
	return text.Line(fmt.Sprintf("%3d:%02d  %-8s  %s", seconds/60, seconds%60, what, subject))
}

// block returns a bar, and the resources that have been under way for longest.
func (p *progress) block() []string {
	total := p.deleted + p.remaining
	if total == 0 {
		return []string{clocked(p.elapsed(), "listing", "")}
	}
	filled := barWidth * p.deleted / total
	bar := "[" + strings.Repeat("#", filled) + strings.Repeat(".", barWidth-filled) + "]"
	lines := []string{"", clocked(p.elapsed(), bar, fmt.Sprintf("%d of %d deleted", p.deleted, total))}
	refs := slices.SortedFunc(maps.Keys(p.underWay), func(a, b cloudprovider.ResourceRef) int {
		return cmp.Or(p.underWay[a].since.Compare(p.underWay[b].since), compareRefs(a, b))
	})
	for _, ref := range refs[:min(len(refs), maxShown)] {
		lines = append(lines, clocked(time.Since(p.underWay[ref].since), p.underWay[ref].what, ref.String()))
	}
	if more := len(refs) - maxShown; more > 0 {
		lines = append(lines, fmt.Sprintf("        and %d more", more))
	}
	return lines
}
