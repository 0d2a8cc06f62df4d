package cloudnode

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	cloudproviderapi "k8s.io/cloud-provider/api"
	nodehelpers "k8s.io/cloud-provider/node/helpers"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

var errForeign = errors.New("the provider does not describe this Node, which may be another provider's")

// PlanInitialization returns a copy of a Node as the [Initializer] would leave it,
// given the cloud's description of its machine, or else why the Node would keep the
// uninitialized taint. It is pure. A Node without that taint comes back as it is.
func PlanInitialization(node *v1.Node, metadata cloudprovider.InstanceMetadata) (*v1.Node, error) {
	if !isUninitialized(node) {
		return node.DeepCopy(), nil
	}
	if err := noDescription(metadata); err != nil {
		return nil, err
	}
	return initialized(node, metadata)
}

// noDescription returns why metadata describes no machine, or nil if it does.
func noDescription(metadata cloudprovider.InstanceMetadata) error {
	switch {
	case metadata.Err != nil:
		return fmt.Errorf("look up its machine: %w", metadata.Err)
	case metadata.Foreign:
		return errForeign
	}
	return nil
}

// twinLabel is a well-known label that has a beta and a stable key.
type twinLabel struct {
	beta, stable, value string
}

func twinLabels(metadata cloudprovider.InstanceMetadata) [3]twinLabel {
	return [...]twinLabel{
		{v1.LabelInstanceType, v1.LabelInstanceTypeStable, metadata.InstanceType},
		{v1.LabelFailureDomainBetaZone, v1.LabelTopologyZone, metadata.Zone},
		{v1.LabelFailureDomainBetaRegion, v1.LabelTopologyRegion, metadata.Region},
	}
}

// initialized returns a copy of the Node as initialization leaves it, or why it
// must keep its taint.
func initialized(node *v1.Node, metadata cloudprovider.InstanceMetadata) (*v1.Node, error) {
	want := node.DeepCopy()
	want.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, metadata.ProviderID)
	var err error
	switch {
	case want.Spec.ProviderID == "" && !metadata.WithoutProviderID:
		err = errors.New("the cloud gave no provider ID for its machine")
	case len(metadata.Addresses) > 0:
		want.Status.Addresses, err = addressesFor(node, metadata.Addresses)
	case !hasOwnAddress(node):
		err = errors.New("the cloud gave no addresses for its machine")
	}
	if err != nil {
		return nil, err
	}
	added := labelsFor(node, metadata)
	if errs := metavalidation.ValidateLabels(added, field.NewPath("labels")); len(errs) > 0 {
		return nil, fmt.Errorf("the cloud gave a label that is not valid; correct it in the cloud or the provider: %w",
			errs.ToAggregate())
	}
	for key, value := range added {
		metav1.SetMetaDataLabel(&want.ObjectMeta, key, value)
	}
	maps.Copy(want.Labels, labelsToMirror(want.Labels))
	want.Spec.Taints = slices.DeleteFunc(want.Spec.Taints, func(t v1.Taint) bool {
		return t.Key == cloudproviderapi.TaintExternalCloudProvider
	})
	return want, nil
}

// hasOwnAddress reports whether a Node can do without the cloud's addresses. Every
// kubelet posts a host name, so that counts only beside a provider ID of the Node's own.
func hasOwnAddress(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Addresses, func(a v1.NodeAddress) bool {
		return a.Type != v1.NodeHostName || node.Spec.ProviderID != ""
	})
}

// labelsFor returns the labels to set on a new Node.
func labelsFor(node *v1.Node, metadata cloudprovider.InstanceMetadata) labels.Set {
	added := labels.Set{}
	for key, value := range metadata.Labels {
		if _, taken := node.Labels[key]; !taken && !isReserved(key) {
			added[key] = value
		}
	}
	for _, twin := range twinLabels(metadata) {
		if twin.value != "" {
			added[twin.beta], added[twin.stable] = twin.value, twin.value
		}
	}
	return added
}

// isReserved reports whether a label's prefix belongs to Kubernetes.
func isReserved(key string) bool {
	prefix, _, ok := strings.Cut(key, "/")
	return ok && (strings.HasSuffix("."+prefix, ".kubernetes.io") || strings.HasSuffix("."+prefix, ".k8s.io"))
}

// labelsToMirror returns the stable labels that differ from their beta twins, with
// the twins' values.
func labelsToMirror(have map[string]string) labels.Set {
	var mirrored labels.Set
	for _, twin := range twinLabels(cloudprovider.InstanceMetadata{}) {
		beta, hasBeta := have[twin.beta]
		if stable, hasStable := have[twin.stable]; hasBeta && (!hasStable || stable != beta) {
			mirrored = labels.Merge(mirrored, labels.Set{twin.stable: beta})
		}
	}
	return mirrored
}

// addressesFor returns the addresses that a Node should have, given its machine's.
func addressesFor(node *v1.Node, fromCloud []v1.NodeAddress) ([]v1.NodeAddress, error) {
	isHostname := func(a v1.NodeAddress) bool { return a.Type == v1.NodeHostName }
	var addresses []v1.NodeAddress
	// This drops repeats, which the API server refuses.
	nodehelpers.AddToNodeAddresses(&addresses, fromCloud...)
	if !slices.ContainsFunc(fromCloud, isHostname) {
		for _, address := range node.Status.Addresses {
			if isHostname(address) {
				nodehelpers.AddToNodeAddresses(&addresses, address)
			}
		}
	}
	nodeIP, ok := node.Annotations[cloudproviderapi.AnnotationAlphaProvidedIPAddr]
	if !ok {
		return addresses, nil
	}
	addresses, err := nodehelpers.GetNodeAddressesFromNodeIP(nodeIP, addresses)
	if err != nil {
		return nil, fmt.Errorf("the kubelet asked for the address %q, and the machine has %s; "+
			"correct the kubelet's --node-ip: %w", nodeIP, describeAddresses(fromCloud), err)
	}
	return addresses, nil
}

// sameAddresses minds the order only within a type, as those who read addresses do.
func sameAddresses(a, b []v1.NodeAddress) bool {
	byType := func(x, y v1.NodeAddress) int { return cmp.Compare(x.Type, y.Type) }
	return slices.Equal(a, b) ||
		slices.Equal(slices.SortedStableFunc(slices.Values(a), byType),
			slices.SortedStableFunc(slices.Values(b), byType))
}

func describeAddresses(addresses []v1.NodeAddress) string {
	words := make([]string, len(addresses))
	for i, address := range addresses {
		words[i] = fmt.Sprintf("%s %s", address.Type, address.Address)
	}
	return strings.Join(words, ", ")
}
