package volumes

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// Snapshot is the objects of a cluster that [Explain] reads. It changes none.
type Snapshot struct {
	// Pods are those of all namespaces.
	Pods []*v1.Pod
	// Claims are those of all namespaces.
	Claims []*v1.PersistentVolumeClaim
	// Volumes are all PersistentVolumes.
	Volumes []*v1.PersistentVolume
	// Attachments are the VolumeAttachments of all drivers.
	Attachments []*storagev1.VolumeAttachment
	// Nodes are all Nodes. One that is missing counts as unreachable.
	Nodes []*v1.Node
}

// Explain returns a conflict for each exclusive volume that a Pod waits for
// while another Node holds it, in order of Pod and volume.
func Explain(s Snapshot) []Conflict {
	c := cluster{
		pods:        storeFrom(s.Pods, informer.TrimPod),
		claims:      storeFrom(s.Claims, trimClaim),
		volumes:     storeFrom(s.Volumes, trimVolume),
		attachments: storeFrom(s.Attachments, trimAttachment),
		nodes:       storeFrom(s.Nodes, func(node *v1.Node) *v1.Node { return node }),
	}
	c.index()
	var conflicts []Conflict
	for _, id := range c.volumes.Keys(byVolumeID) {
		conflicts = append(conflicts, c.explain(id)...)
	}
	slices.SortFunc(conflicts, func(a, b Conflict) int {
		return cmp.Or(compareNames(a.Pod, b.Pod), cmp.Compare(a.Volume, b.Volume))
	})
	return conflicts
}

// cluster is a Snapshot or the informers' caches, indexed so that explaining one
// volume reads only the objects that concern it.
type cluster struct {
	pods        informer.Store[*informer.Pod]
	claims      informer.Store[*claim]
	volumes     informer.Store[*volume]
	attachments informer.Store[*storagev1.VolumeAttachment]
	nodes       informer.Store[*v1.Node]
}

func (c cluster) index() {
	c.pods.Index(byClaim, func(p *informer.Pod) []string { return p.Claims })
	index(c.claims, byVolume, func(c *claim) string { return c.volume })
	index(c.volumes, byVolumeID, func(v *volume) string { return v.id.String() })
	indexAttachments(c.attachments)
}

// storeFrom holds a list of objects, as an informer with the same trim would.
func storeFrom[In any, T informer.Object](objects []*In, trim func(*In) T) informer.Store[T] {
	var trimmed []T
	for _, obj := range objects {
		if obj != nil {
			trimmed = append(trimmed, trim(obj))
		}
	}
	return informer.StoreOf(trimmed...)
}

// inlineID returns the ID of an attachment's inline volume, or "".
func inlineID(va *storagev1.VolumeAttachment) string {
	if inline := va.Spec.Source.InlineVolumeSpec; inline != nil && inline.CSI != nil {
		return sourceOf(inline).id.String()
	}
	return ""
}

// use is a Pod's use of a disk through one PersistentVolume.
type use struct {
	pod    *informer.Pod
	volume *volume
}

// explain returns the conflicts over one disk. Several PersistentVolumes can
// name it, which is how Pods of different namespaces come to block each other.
func (c cluster) explain(id string) []Conflict {
	volumes := c.volumes.By(byVolumeID, id)
	if !slices.ContainsFunc(volumes, func(v *volume) bool { return v.exclusive }) {
		return nil
	}
	attachments := c.attachments.By(byVolumeID, id)
	var uses []use
	for _, v := range volumes {
		attachments = append(attachments, c.attachments.By(byVolume, v.Name)...)
		for _, claim := range c.claims.By(byVolume, v.Name) {
			for _, p := range c.pods.By(byClaim, cache.MetaObjectToName(claim).String()) {
				uses = append(uses, use{p, v})
			}
		}
	}
	slices.SortFunc(attachments, func(a, b *storagev1.VolumeAttachment) int { return cmp.Compare(a.Name, b.Name) })

	var conflicts []Conflict
	for _, u := range uses {
		if !u.volume.exclusive || !u.pod.Pending || u.pod.DeletionTimestamp != nil {
			continue
		}
		if holder := holderAgainst(u.pod.Node, attachments); holder != nil {
			conflicts = append(conflicts, c.conflict(u, holder, uses))
		}
	}
	return conflicts
}

// holderAgainst returns the attachment that keeps a disk from a Node, or nil.
func holderAgainst(node string, attachments []*storagev1.VolumeAttachment) *storagev1.VolumeAttachment {
	var attached, unsettled *storagev1.VolumeAttachment
	requested := false
	for _, va := range attachments {
		switch own := va.Spec.NodeName == node; {
		case own && va.Status.Attached:
			return nil
		case own:
			requested = true
		case va.Status.Attached:
			attached = cmp.Or(attached, va)
		default:
			unsettled = cmp.Or(unsettled, va)
		}
	}
	if attached != nil || requested {
		return attached
	}
	// Kubernetes also waits for an attach or detach whose outcome it does not know.
	return unsettled
}

func (c cluster) conflict(waiting use, holder *storagev1.VolumeAttachment, uses []use) Conflict {
	conflict := Conflict{
		Pod: nameOf(waiting.pod), PodUID: waiting.pod.UID, Node: waiting.pod.Node, Volume: waiting.volume.Name,
		Holder: holder.Spec.NodeName, Attachment: holder.Name,
	}
	staying, outlastsFence := false, false
	for _, u := range uses {
		if u.pod.Node == conflict.Holder {
			conflict.Blockers = append(conflict.Blockers, nameOf(u.pod))
			if u.pod.DeletionTimestamp == nil {
				staying, outlastsFence = true, outlastsFence || u.pod.ToleratesFence
			}
		}
	}
	slices.SortFunc(conflict.Blockers, compareNames)
	conflict.Blockers = slices.Compact(conflict.Blockers)

	switch node := causeOnNode(c.nodes.Get(conflict.Holder)); {
	case holder.DeletionTimestamp != nil && holder.Status.DetachError != nil:
		conflict.Cause, conflict.DetachError = CauseDetachFailing, holder.Status.DetachError.Message
	case holder.DeletionTimestamp != nil:
		conflict.Cause = CauseDetaching
	case node == CauseNodeFenced && outlastsFence:
		conflict.Cause = CausePodToleratesFence
	case node != "":
		conflict.Cause = node
	case staying:
		conflict.Cause = CausePodRunning
	case len(conflict.Blockers) > 0:
		conflict.Cause = CausePodTerminating
	default:
		conflict.Cause = CauseNoPod
	}
	return conflict
}

// causeOnNode returns the cause that lies with a holder, which may be nil, or "".
func causeOnNode(node *v1.Node) Cause {
	switch {
	case node == nil:
		return CauseNodeUnreachable
	case nodes.Taint(node, v1.TaintNodeOutOfService) != nil && nodes.Readiness(node) != v1.ConditionTrue:
		return CauseNodeFenced
	case nodes.Readiness(node) == v1.ConditionUnknown:
		return CauseNodeUnreachable
	}
	return ""
}

func nameOf(p *informer.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: p.Namespace, Name: p.Name}
}

func compareNames(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
