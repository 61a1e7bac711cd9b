"""The built-in formulas as text, for `explain` and for reports. Reports do without torch, so this must."""

# By output and loss: one row's C, and BP1.
LOSS_FORMULAS = {
    ("sigmoid", "cross_entropy"): ("C = −Σ [y log a + (1 − y) log(1 − a)]", "δ = a − y (σ′ cancels)"),
    ("softmax", "cross_entropy"): ("C = −Σ y log a", "δ = a − y (the softmax's Jacobian cancels)"),
    ("sigmoid", "squared_error"): ("C = ½ Σ (a − y)²", "δ = (a − y) a (1 − a)"),
    ("softmax", "squared_error"): ("C = ½ Σ (a − y)²", "δ = a ⊙ (e − Σ a e), with e = a − y"),
    ("linear", "squared_error"): ("C = ½ Σ (a − y)²", "δ = a − y"),
}

# By rule: BP2, or what stands in for it. Every one but backprop is approximate.
RULE_FORMULAS = {
    "backprop": "δˡ = (Wˡ⁺¹ᵀ δˡ⁺¹) ⊙ σ′(zˡ)",
    "feedback_alignment": "δˡ = (Bˡᵀ δˡ⁺¹) ⊙ σ′(zˡ), with B random and fixed",
    "direct_feedback": "δˡ = (Bˡᵀ δᴸ) ⊙ σ′(zˡ), with B random and fixed, and δᴸ the output layer's",
}

# By activation: what is used for σ′ where the true derivative is useless.
SURROGATES = {"threshold": "the sigmoid's derivative"}
