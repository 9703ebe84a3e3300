"""Wav2Lip's generator and discriminator, with their presets, losses and training steps.

The paper is Prajwal et al., "A Lip Sync Expert Is All You Need for Speech to Lip Generation In The Wild"
(2020). Its third network is in `lipsync_models.expert`, from where registered models import it.
"""
