package providertest

import (
	"context"
	"errors"
	"maps"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// cost is what one call took.
type cost struct {
	took time.Duration
	// requests are by sort, and add up to zero if they could not be counted.
	requests map[string]int
	err      error
}

func (c cost) totalRequests() (total int) {
	for _, n := range c.requests {
		total += n
	}
	return total
}

// measure makes a call. If the harness counts no requests, the context does: net/http
// reports each one that carries it.
func (s *suite) measure(ctx context.Context, p probe) cost {
	var replies atomic.Int64
	var before map[string]int
	if s.CountRequests == nil {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { replies.Add(1) }})
	} else {
		before = maps.Clone(s.CountRequests())
	}
	start := time.Now()
	_, err := p.call(ctx)
	c := cost{took: time.Since(start), requests: map[string]int{}, err: err}
	if s.CountRequests == nil {
		c.requests["HTTP"] = int(replies.Load())
		return c
	}
	for sort, n := range s.CountRequests() {
		c.requests[sort] = n - before[sort]
	}
	return c
}

// measureRefused makes a call that the cloud refuses, and reports whether the refusal
// reached it. It waits for a cached answer to expire.
func (s *suite) measureRefused(ctx context.Context, p probe, kind error) (c cost, refused bool) {
	_ = s.eventually(ctx, func() error {
		s.whileRefusing(ctx, kind, func(ctx context.Context) { c = s.measure(ctx, p) })
		if refused = c.err != nil || c.took >= s.Patience; !refused && p.reads {
			return errors.New("the answer is cached")
		}
		return nil
	})
	return c, refused
}
