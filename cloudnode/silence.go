package cloudnode

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	censusPeriod = 2 * time.Second
	// maxCensusGap is the longest time between two censuses of a process that was not frozen.
	maxCensusGap = 10 * time.Second
	// silentShare is the fifth of the Nodes that may be silent without being a partition.
	silentShare = 5
)

// silence is what is known of one Node's silence.
type silence struct {
	// heardAt is its last heartbeat, and beat the version of its Lease by then.
	heardAt time.Time
	beat    informer.Beat
	// since is the end of the last partition, outage or freeze that may have kept it unheard.
	since time.Time
	// partition says which Nodes are silent, if too many are.
	partition string
}

// tally counts the Nodes of the cluster, or of a zone.
type tally struct{ nodes, silent int }

func (t tally) with(silent bool) tally {
	if t.nodes++; silent {
		t.silent++
	}
	return t
}

func (t tally) partitioned() bool { return t.silent > 1 && t.silent*silentShare > t.nodes }

// census counts the silent Nodes at one moment. The zero value has counted none.
type census struct {
	cluster tally
	zones   map[string]tally
	// anyHeard says that some Node's last heartbeat is recent.
	anyHeard bool
}

func (c *census) add(node *v1.Node, silent bool) {
	c.cluster = c.cluster.with(silent)
	if zone := zoneOf(node); zone != "" {
		if c.zones == nil {
			c.zones = map[string]tally{}
		}
		c.zones[zone] = c.zones[zone].with(silent)
	}
}

// partitionAround describes the partition that a Node may be behind, or returns "".
func (c *census) partitionAround(node *v1.Node) string {
	if c.cluster.partitioned() {
		return fmt.Sprintf("%d of the cluster's %d Nodes are silent", c.cluster.silent, c.cluster.nodes)
	}
	if zone := c.zones[zoneOf(node)]; zone.partitioned() {
		return fmt.Sprintf("%d of the %d Nodes in zone %s are silent", zone.silent, zone.nodes, zoneOf(node))
	}
	return ""
}

func zoneOf(node *v1.Node) string {
	return cmp.Or(node.Labels[v1.LabelTopologyZone], node.Labels[v1.LabelFailureDomainBetaZone])
}

// silenceMeter measures the Nodes' silence on this process's own clock. An outage of the API
// server or a stalled watch silences every Node, and so counts as a partition.
type silenceMeter struct {
	nodes  informer.Cache[*v1.Node]
	leases informer.Cache[*informer.Lease]
	// quietAfter is the silence after which a Node has missed a heartbeat.
	quietAfter time.Duration

	mu sync.Mutex
	// postedAt is when each Node was last seen to post its status.
	postedAt  map[string]time.Time
	census    census
	countedAt time.Time
	// unheardAt is the last time at which no Node could be relied on to be heard, and
	// zoneUnheardAt the same for each zone.
	unheardAt     time.Time
	zoneUnheardAt map[string]time.Time
}

func newSilenceMeter(
	nodes informer.Cache[*v1.Node], leases informer.Cache[*informer.Lease], quietAfter time.Duration,
) *silenceMeter {
	return &silenceMeter{
		nodes: nodes, leases: leases, quietAfter: quietAfter,
		postedAt: map[string]time.Time{}, zoneUnheardAt: map[string]time.Time{},
	}
}

func (m *silenceMeter) nodeChanged(before, after *v1.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case after == nil:
		delete(m.postedAt, before.Name)
	case before != nil && (before.UID != after.UID || nodes.PostedStatus(before, after)):
		m.postedAt[after.Name] = time.Now()
	}
}

// count takes a census. Silence counts from the first one.
func (m *silenceMeter) count() census {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, counted := time.Now(), census{}
	for _, node := range m.nodes.List() {
		heardAt := m.heardAt(node)
		counted.anyHeard = counted.anyHeard || now.Sub(heardAt) <= m.quietAfter
		// Guard: a Node that has missed a heartbeat counts towards a partition.
		if !heardAt.IsZero() && now.Sub(heardAt) > m.quietAfter {
			counted.add(node, true)
			continue
		}
		counted.add(node, nodes.IsUnknown(node))
	}
	// Silence counts anew from the first census that shows no partition.
	if now.Sub(m.countedAt) > maxCensusGap || counted.cluster.partitioned() || m.census.cluster.partitioned() {
		m.unheardAt = now
	}
	for zone, t := range counted.zones {
		if t.partitioned() || m.census.zones[zone].partitioned() {
			m.zoneUnheardAt[zone] = now
		}
	}
	maps.DeleteFunc(m.zoneUnheardAt, func(zone string, _ time.Time) bool { return counted.zones[zone].nodes == 0 })
	m.census, m.countedAt = counted, now
	return counted
}

// heardAt is zero for a Node with no Lease that has not been seen to post. The caller holds m.mu.
func (m *silenceMeter) heardAt(node *v1.Node) time.Time {
	if lease := m.leases.Get(informer.LeaseKey(node.Name)); lease != nil {
		return timing.Later(lease.SeenAt, m.postedAt[node.Name])
	}
	return m.postedAt[node.Name]
}

// silenceOf takes a Node that was never heard to have been silent since the given time.
func (m *silenceMeter) silenceOf(node *v1.Node, suspected time.Time) silence {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := silence{beat: informer.CachedBeat(m.leases, node.Name), partition: m.census.partitionAround(node)}
	h.heardAt = cmp.Or(m.heardAt(node), suspected)
	h.since = timing.Later(m.unheardAt, m.zoneUnheardAt[zoneOf(node)])
	if time.Since(m.countedAt) > maxCensusGap {
		h.since = time.Now()
	}
	return h
}

// startOver voids all silence until now.
func (m *silenceMeter) startOver() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unheardAt = time.Now()
}

// takeCensus is the periodic work of a controller that may stop machines.
func (r *lifecycleRun) takeCensus(ctx context.Context) {
	defer r.reads.AddAfter(read{kind: readCensus}, censusPeriod)
	if counted := r.silences.count(); counted.cluster.silent != 1 || counted.anyHeard {
		return
	}
	// No other Node is there to show an outage by falling silent too.
	ctx, cancel := context.WithTimeout(ctx, leaseLife)
	defer cancel()
	_, err := r.leases.client.Get(ctx, access.Nobody, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		r.silences.startOver()
	}
}
