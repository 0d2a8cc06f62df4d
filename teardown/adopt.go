package teardown

import (
	"errors"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// adopt makes a listing the run's view of the cloud. The listing decides what is
// doomed and what blocks what. The entries keep what the run has done so far.
func (r *run) adopt(g *graph) {
	r.account, r.region, r.notSearched = g.account, g.region, g.notSearched
	previous := r.current
	entries, news := r.enter(g)

	// What dropped out of the listing goes on blocking until it is seen to be gone.
	listed := make(map[*entry]bool, len(entries))
	for _, e := range entries {
		listed[e] = true
	}
	r.current = nil
	for _, e := range previous {
		if e.gone || listed[e] {
			continue
		}
		dependents := e.dependents
		e.blockers, e.dependents, e.waitingFor = nil, nil, 0
		if !e.doomed {
			if e.HoldsData && e.reason == ReasonForeign {
				// It was listed for its instance's sake, and now only the report leads to it.
				r.current = append(r.current, e)
			}
			continue
		}
		e.unlisted = true
		r.current = append(r.current, e)
		for _, dependent := range dependents {
			if listed[dependent] {
				e.blocks(dependent)
			}
		}
	}

	for i, n := range g.nodes {
		if n.Done {
			continue
		}
		for _, b := range n.blockers {
			entries[b].blocks(entries[i])
		}
		if !n.doomed {
			r.current = append(r.current, entries[i])
		}
	}
	for _, i := range g.order {
		r.current = append(r.current, entries[i])
	}
	r.refuseProtected()
	r.resume(news)
}

// refuseProtected ends the run if it would have to delete a protected resource.
func (r *run) refuseProtected() {
	var protected []*entry
	for _, e := range r.current {
		if e.doomed && !e.gone && e.Protection != "" {
			e.err = cloudprovider.WithKind(errors.New(e.Protection), cloudprovider.ErrDenied)
			protected = append(protected, e)
		}
	}
	if len(protected) > 0 {
		r.fatal = &summary{
			message: "stopped for deletion protection: " + nameSome(protected, func(e *entry) string {
				return e.String() + " (" + e.Protection + ")"
			}),
			causes: []error{ErrProtected, cloudprovider.ErrDenied},
		}
	}
}

// enter returns the entry of each node that is not done, without dependencies,
// and the events that say what changed since the last listing.
func (r *run) enter(g *graph) (entries []*entry, news []Event) {
	l := &r.listings
	entries = make([]*entry, len(g.nodes))
	wave := false
	for i, n := range g.nodes {
		if n.reason == ReasonShared {
			l.shared[n.ResourceRef] = n.Evidence
		}
		if n.Ownership == cloudprovider.OwnershipOwned && n.Protection == "" {
			l.known[n.ResourceRef] = true
		}
		if n.Done {
			continue
		}
		e := r.entries[n.ResourceRef]
		if e == nil || e.gone && e.goneDuring < l.started {
			if e != nil && e.doomed {
				r.cameBack++
			}
			wave = wave || e == nil
			e = &entry{recurring: e != nil || l.waves >= maxWaves}
			r.entries[n.ResourceRef] = e
		}
		entries[i] = e
		if e.gone {
			continue // It went while the listing ran.
		}
		if l.started > 0 && n.doomed && !e.doomed {
			news = append(news, Event{Type: EventFound, Resource: *n.Resource})
		} else if e.doomed && !n.doomed {
			news = append(news, Event{Type: EventSpared, Resource: *n.Resource})
		}
		e.Resource, e.doomed, e.reason, e.unlisted = *n.Resource, n.doomed, n.reason, false
		e.neededBy, e.blockers, e.dependents, e.waitingFor = n.neededBy, nil, nil, 0
	}
	if wave {
		l.waves++
	}
	return entries, news
}

// resume acts on a new view.
func (r *run) resume(news []Event) {
	r.remaining = 0
	for _, e := range r.current {
		if e.doomed && !e.gone {
			r.remaining++
		}
	}
	for _, event := range news {
		r.tell(event)
	}
	for _, e := range r.current {
		if e.unlisted && e.blind {
			r.markGone(e) // The listing's word is all that we will get.
		}
		r.advance(e)
	}
}
