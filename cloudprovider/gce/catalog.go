package gce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	// maxNames in one filter keep a URL under 8 KiB.
	maxNames = 100
	// Beyond maxFiltered names, listing the whole project at 500 a page is likely
	// to take fewer requests.
	maxFiltered = 1000
	// maxRequests is how many requests one call of the provider makes at once.
	maxRequests = 8
	// sideTimeout keeps a request about one zone from holding up a whole batch.
	sideTimeout = 30 * time.Second
)

// catalog finds many resources of one collection with few requests.
type catalog[T any] struct {
	// list returns all of a project that passes the filter, which may be empty.
	list func(ctx context.Context, project, filter string) (map[ref]*T, gaps, error)
	// get, unless nil, confirms that a resource is absent, since listings lag.
	get func(ctx context.Context, r ref) (*T, error)
}

// sighting is the answer about one ref. With no error and no match, it is absent.
type sighting[T any] struct {
	// matches has more than one entry only for a vague ref.
	matches map[ref]*T
	err     error
}

// only returns the match, if there is exactly one.
func (s sighting[T]) only() (ref, *T) {
	if len(s.matches) == 1 {
		for r, item := range s.matches {
			return r, item
		}
	}
	return ref{}, nil
}

// find answers for each ref, in order. A request that fails spoils only the
// answers that needed it.
func (c catalog[T]) find(ctx context.Context, refs []ref) []sighting[T] {
	byProject, seen := map[string][]ref{}, map[ref]*sighting[T]{}
	for _, r := range refs {
		if seen[r] == nil {
			seen[r] = &sighting[T]{}
			byProject[r.project] = append(byProject[r.project], r)
		}
	}
	var chunks [][]ref
	for _, all := range byProject {
		if len(all) > maxFiltered {
			chunks = append(chunks, all)
		} else {
			chunks = slices.AppendSeq(chunks, slices.Chunk(all, maxNames))
		}
	}
	doubts := make([][]ref, len(chunks))
	inParallel(ctx, len(chunks), func(ctx context.Context, i int) (err error) {
		doubts[i], err = c.search(ctx, chunks[i], seen)
		return err
	})
	unlisted := slices.Concat(doubts...)
	inParallel(ctx, len(unlisted), func(ctx context.Context, i int) error {
		*seen[unlisted[i]] = c.confirm(ctx, unlisted[i])
		return seen[unlisted[i]].err
	})
	answers := make([]sighting[T], len(refs))
	for i, r := range refs {
		answers[i] = *seen[r]
	}
	return answers
}

// findParsed looks up the IDs that parse. Each other's answer is its error.
func findParsed[ID, T any](ctx context.Context, c catalog[T], ids []ID, parse func(ID) (ref, error)) ([]ref, []sighting[T]) {
	refs, answers := make([]ref, len(ids)), make([]sighting[T], len(ids))
	var valid []ref
	for i, id := range ids {
		if refs[i], answers[i].err = parse(id); answers[i].err == nil {
			valid = append(valid, refs[i])
		}
	}
	found := c.find(ctx, valid)
	for i := range answers {
		if answers[i].err == nil {
			answers[i], found = found[0], found[1:]
		}
	}
	return refs, answers
}

// search answers for refs of one project with one listing, and returns those whose
// absence needs confirming.
func (c catalog[T]) search(ctx context.Context, refs []ref, seen map[ref]*sighting[T]) (unlisted []ref, err error) {
	items, missed, err := c.list(ctx, refs[0].project, nameFilter(refs))
	if isFilterQuota(err) {
		if c.get != nil && len(refs) <= maxRequests && !slices.ContainsFunc(refs, ref.isVague) {
			return refs, nil
		}
		items, missed, err = c.list(ctx, refs[0].project, "")
	}
	byName := map[string][]ref{}
	for r := range items {
		byName[r.name] = append(byName[r.name], r)
	}
	for _, want := range refs {
		s := seen[want]
		if s.err = blame(ctx, err); s.err != nil {
			continue
		}
		if s.matches = matching(items, byName[want.name], want); len(s.matches) > 0 {
			continue
		}
		if c.get == nil || want.isVague() || missed[want.location] {
			s.err = missed.err()
		} else {
			unlisted = append(unlisted, want)
		}
	}
	return unlisted, err
}

// nameFilter is empty if the names do not fit.
func nameFilter(refs []ref) string {
	if len(refs) > maxNames {
		return ""
	}
	names := make([]string, len(refs))
	for i, r := range refs {
		names[i] = r.name
	}
	return fmt.Sprintf(`name eq "%s"`, strings.Join(names, "|"))
}

// matching ignores the project, which want may name by its number.
func matching[T any](items map[ref]*T, namesakes []ref, want ref) map[ref]*T {
	matches := map[ref]*T{}
	for _, r := range namesakes {
		if r.scope == want.scope && (want.isVague() || r.location == want.location) {
			matches[r] = items[r]
		}
	}
	return matches
}

func (c catalog[T]) confirm(ctx context.Context, r ref) sighting[T] {
	limited, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	switch item, err := c.get(limited, r); {
	case errors.Is(err, cloudprovider.ErrNotFound):
		return sighting[T]{}
	case err != nil:
		return sighting[T]{err: blame(ctx, err)}
	default:
		return sighting[T]{matches: map[ref]*T{r: item}}
	}
}

// inParallel runs do for each index, a few at a time. Once one is throttled, the
// context of the others ends, so that they send nothing more. See blame.
func inParallel(ctx context.Context, n int, do func(ctx context.Context, i int) error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxRequests)
	for i := range n {
		group.Go(func() error {
			if err := do(ctx, i); errors.Is(err, cloudprovider.ErrThrottled) {
				return err
			}
			return nil
		})
	}
	_ = group.Wait() // Each index keeps its own error.
}

// blame returns the throttling that cut a read short, or else err.
func blame(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); errors.Is(err, context.Canceled) && errors.Is(cause, cloudprovider.ErrThrottled) {
		return cause
	}
	return err
}
