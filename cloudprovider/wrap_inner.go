package cloudprovider

// InnerCapabilities lets package providertest time a provider's calls without the
// limiter. It finds the method by a type assertion.
func (w *wrapped) InnerCapabilities() Capabilities { return w.inner }
