package informer

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/klog/v2"
)

// Pod is what the controllers use of a Pod, and a fraction of an empty v1.Pod.
type Pod struct {
	metav1.ObjectMeta
	Node    string
	Pending bool
	// MayBeReady means that it has a Ready condition that is not False.
	MayBeReady bool
	// ToleratesFence means that the out-of-service taint never evicts it. It is
	// only set for a Pod that is on a Node and has not finished, and so is Claims.
	ToleratesFence bool
	// Claims are namespace/name keys.
	Claims []string
}

// Pods returns the cache of the Pods that are bound to a Node.
func Pods(w *Watch, client kubernetes.Interface) Cache[*Pod] {
	bound := func(opts *metav1.ListOptions) {
		opts.FieldSelector = fields.OneTermNotEqualSelector("spec.nodeName", "").String()
	}
	return Open(w, coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{}, bound), TrimPod)
}

// TrimPod returns what the cache holds of a Pod.
func TrimPod(whole *v1.Pod) *Pod {
	phase := whole.Status.Phase
	pod := &Pod{ObjectMeta: Identity(whole), Node: whole.Spec.NodeName, Pending: phase == v1.PodPending || phase == ""}
	pod.DeletionTimestamp = whole.DeletionTimestamp
	pod.MayBeReady = slices.ContainsFunc(whole.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodReady && c.Status != v1.ConditionFalse
	})
	if pod.Node == "" || phase == v1.PodSucceeded || phase == v1.PodFailed {
		return pod
	}
	pod.Claims = claimsOf(whole)
	pod.ToleratesFence = slices.ContainsFunc(whole.Spec.Tolerations, func(toleration v1.Toleration) bool {
		fence := v1.Taint{Key: v1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute}
		return toleration.TolerationSeconds == nil && toleration.ToleratesTaint(klog.Logger{}, &fence, false)
	})
	return pod
}

func claimsOf(pod *v1.Pod) []string {
	var claims []string
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case v.PersistentVolumeClaim != nil:
			claims = append(claims, pod.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			claims = append(claims, pod.Namespace+"/"+ephemeral.VolumeClaimName(pod, v))
		}
	}
	slices.Sort(claims)
	return slices.Compact(claims)
}
