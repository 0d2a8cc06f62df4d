package gce

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	// labelPrefix starts the label that we tell users to set.
	labelPrefix = "kubernetes-io-cluster-"
	// kOps names the cluster in this label's value.
	kopsLabel = "k8s-io-cluster-name"
	// GKE does so in this one. Its clusters are not ours to delete, whatever their name.
	gkeLabel = "goog-k8s-cluster-name"
	// Cluster API uses this label's key as the whole description of other resources.
	clusterAPIPrefix = "capg-cluster-"
)

// markPrefixes are followed by a cluster's name, in a key whose value is "owned" or
// "shared". A label's key cannot hold the dots and slashes of the first.
var markPrefixes = []string{"kubernetes.io/cluster/", labelPrefix, clusterAPIPrefix}

// Each word of a description may be a key, as in KEY=VALUE or "KEY":"VALUE".
var (
	wordSyntax  = regexp.MustCompile(`[\w./-]+`)
	valueSyntax = regexp.MustCompile(`^"?\s*[=:]\s*"?([\w.-]*)`)
)

// mark ties a resource to a cluster.
type mark struct {
	cluster string
	owned   bool
	// source says to people where the mark is.
	source string
}

func parseMark(where, key, value string) (mark, bool) {
	m := mark{source: strings.TrimSuffix(fmt.Sprintf("%s %s=%s", where, key, value), "=")}
	switch key {
	case kopsLabel:
		m.cluster, m.owned = value, true
		return m, true
	case gkeLabel:
		return m, true
	}
	for _, prefix := range markPrefixes {
		if cluster, ok := strings.CutPrefix(key, prefix); ok {
			m.cluster, m.owned = cluster, value == "owned"
			return m, true
		}
	}
	return mark{}, false
}

func (o *object) marks() []mark {
	var marks []mark
	for _, key := range slices.Sorted(maps.Keys(o.Labels)) {
		if m, ok := parseMark("label", key, o.Labels[key]); ok {
			marks = append(marks, m)
		}
	}
	for _, at := range wordSyntax.FindAllStringIndex(o.Description, -1) {
		key, value := o.Description[at[0]:at[1]], ""
		if match := valueSyntax.FindStringSubmatch(o.Description[at[1]:]); match != nil {
			value = strings.TrimSuffix(match[1], ".") // A mark may end a sentence.
		}
		if m, ok := parseMark("description", key, value); ok {
			m.owned = m.owned || key == o.Description && strings.HasPrefix(key, clusterAPIPrefix)
			marks = append(marks, m)
		}
	}
	return marks
}

// verdict is whose a resource is, and how that is known.
type verdict struct {
	ownership cloudprovider.Ownership
	evidence  string
}

// judgeMarks gives the cluster only what no mark wants kept. It reports false if
// there is no mark.
func judgeMarks(marks []mark, cluster string) (verdict, bool) {
	ours := slices.IndexFunc(marks, func(m mark) bool { return m.cluster == cluster })
	keeps := slices.IndexFunc(marks, func(m mark) bool { return m.cluster != cluster || !m.owned })
	switch {
	case len(marks) == 0:
		return verdict{}, false
	case ours < 0:
		return verdict{cloudprovider.OwnershipForeign, marks[0].source}, true
	case keeps >= 0:
		return verdict{cloudprovider.OwnershipShared, marks[keeps].source}, true
	default:
		return verdict{cloudprovider.OwnershipOwned, marks[ours].source}, true
	}
}
